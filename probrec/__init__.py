"""Probabilistic recommenders, declared in NumPyro and fitted fast in JAX."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# JAX and pandas take seconds to import, so each name loads on first use.
_HOMES = {
    "AutoConjugate": "inference.svi.guide",
    "BernoulliPoissonFactorization": "distributions.counts",
    "Factorization": "distributions.families",
    "GaussianFactorization": "distributions.gaussian",
    "PreferenceFactorization": "distributions.choices",
    "SoftmaxFactorization": "distributions.choices",
    "NegativeBinomialFactorization": "distributions.counts",
    "ClosedFormELBO": "inference.svi.elbo",
    "Fit": "api.fit",
    "InputError": "errors",
    "Interactions": "data.interactions",
    "NumericalError": "errors",
    "PoissonFactorization": "distributions.counts",
    "UnusedWarning": "errors",
    "compare": "selection.compare",
    "dropout": "distributions.dropout",
    "evaluate": "api.evaluate",
    "fit": "api.fitting",
    "given_n": "data.splits",
    "jit": "sparse.compiler",
    "kfold": "data.splits",
    "load": "api.loading",
    "read": "data.io.reading",
    "report": "api.report",
    "run_experiment": "selection.experiments",
    "sbc": "api.sbc",
    "start_params": "models.declared.start_params",
    "tune": "selection.tune",
    "split": "data.splits",
    "write": "data.io.writing",
}
_SUBMODULES = {
    "datasets": "datasets",
    "distributed": "distributed",
    "extend": "extend",
    "metrics": "evaluation.metrics",
    "models": "models",
    "testing": "testing",
}
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"probrec.{_SUBMODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"probrec.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'probrec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
