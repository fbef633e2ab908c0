"""Probabilistic recommenders, declared in NumPyro and fitted fast in JAX."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# JAX and pandas take seconds to import, so each name loads on first use.
_HOMES = {
    "AutoConjugate": "inference.guide",
    "BernoulliPoissonFactorization": "models.likelihoods",
    "Factorization": "models.likelihoods",
    "NegativeBinomialFactorization": "models.likelihoods",
    "ClosedFormELBO": "inference.elbo",
    "Fit": "api.result",
    "InputError": "errors",
    "Interactions": "data.interactions",
    "NumericalError": "errors",
    "PoissonFactorization": "models.likelihoods",
    "UnusedWarning": "errors",
    "compare": "api.comparing",
    "dropout": "inference.dropout",
    "evaluate": "api.evaluating",
    "fit": "api.fitting",
    "given_n": "data.splits",
    "jit": "sparse.compiler",
    "kfold": "data.splits",
    "load": "api.result",
    "read": "data.reading",
    "report": "api.reporting",
    "run_experiment": "api.experiments",
    "sbc": "api.sbc",
    "start_params": "inference.svi",
    "tune": "api.tuning",
    "split": "data.splits",
    "write": "data.writing",
}
_SUBMODULES = {
    "datasets": "datasets",
    "distributed": "distributed",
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
