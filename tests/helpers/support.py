"""Places and small helpers that several test folders share."""

import runpy
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests" / "formats"
NETWORKS = "profile-dnn", "neumf", "skip-gram", "text-autoencoder", "convmf"  # each trains for long


def cases(names, slow):
    """For `parametrize`, with some of them left to the slow target."""
    return [pytest.param(name, marks=pytest.mark.slow) if name in slow else name for name in names]


def all_scores(fit):
    return (
        fit.predict(product(fit.users.ids, fit.items.ids))["prediction"]
        .to_numpy()
        .reshape(fit.observed.shape)
    )


def points(posterior):
    return {site: q.mean[0] for site, q in posterior.items()}


@contextmanager
def count_compilations():
    """Gives a list, which gains the name of each function that JAX compiles or takes from its disk cache."""
    import jax.monitoring

    names = []

    def note(event, seconds, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@cache
def example(name):
    """The names that a file of `examples/` defines."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))
