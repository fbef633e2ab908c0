import gc
import os
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import settings

import probrec as pr
from probrec.cli.main import main

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Workers and subprocesses share what they compile, for this run alone."""
    gc.set_threshold(100_000)  # tracing makes many small objects, which keep the collector busy
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["PROBREC_CACHE"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each worker has a core to itself
        os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
        if config.option.markexpr != "slow":
            os.environ["XLA_FLAGS"] = " ".join([*quick_compiler_flags(), os.environ.get("XLA_FLAGS", "")])


def quick_compiler_flags():
    """On small data the time goes to compiling. The slow tests run the compiler as users have it."""
    flags = ["--xla_backend_optimization_level=0"]
    if version("jaxlib").startswith("0.10."):  # later ones refuse the first of these
        flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
    return flags


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test on real data is slow by nature."""
    for item in items:
        if "public" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def small():
    """30 × 40 counts, with an empty row, an empty column, and a row longer than any tile."""
    rng = np.random.default_rng(0)
    dense = rng.poisson(rng.gamma(0.5, 1, (30, 3)) @ rng.gamma(0.5, 1, (3, 40)))
    dense[1] += 1
    dense[4], dense[:, 7] = 0, 0
    return pr.Interactions.from_sparse(sp.csr_array(dense))


@pytest.fixture(scope="session")
def rated():
    """Half stars from 0, so some ratings are a stored zero."""
    rng = np.random.default_rng(0)
    values = np.clip(np.round(4 + 2 * rng.normal(size=(14, 2)) @ rng.normal(size=(2, 11))) / 2, 0, 5)
    rows = np.nonzero(rng.random(values.shape) < 0.7)
    return pr.Interactions.from_sparse(sp.coo_array((values[rows], rows)), feedback="ratings")


@pytest.fixture(scope="session")
def shop():
    return pr.split(pr.datasets.shop(400).binary())


@pytest.fixture(scope="session")
def shop_fit(shop):
    return pr.fit(pr.models.HPF(factors=8), shop[0], chains=2)


@pytest.fixture(scope="session")
def public():
    if not os.environ.get("PROBREC_DATA"):
        pytest.skip("PROBREC_DATA is not set")
    return pr.datasets.load


@pytest.fixture
def clock(monkeypatch):
    """In a search, each fit takes a second, and nothing else takes any time."""
    clock = SimpleNamespace(now=0.0)

    def slow_train(*arguments):
        clock.now += 1
        return pr.models.training.train(*arguments)

    fake_time = SimpleNamespace(perf_counter=lambda: clock.now)
    for module in ("selection.tune", "models.ensembles.auto_engine", "models.ensembles.search"):
        monkeypatch.setattr(f"probrec.{module}.time", fake_time)
    monkeypatch.setattr("probrec.models.ensembles.search.train", slow_train)
    return clock


class InPython:
    """The same steps as `OnCommandLine`, in a folder of their own. `said` is what the last one reported."""

    said = ""

    def fit(self, source, model="popular", bulk=None, **reading):
        data = pr.read(source, **reading)
        pr.fit(pr.models.make_model(model, {}), data, bulk=bulk).save("model")
        self.said = data.summary()
        return pr.load("model")

    def update(self, source, **reading):
        fit = pr.load("model").update(source, **reading)
        fit.save("model")
        self.said = fit.training.notes[-1]
        return pr.load("model")

    def recommend(self, **options):
        files = {name: Path(x) for name, x in options.items() if isinstance(x, str)}
        with warnings.catch_warnings(record=True, action="always") as caught:
            lists = pr.load("model").recommend(**options | files)
        self.said = " ".join(str(warning.message) for warning in caught)
        return lists

    def predict(self, source):
        return pr.load("model").predict(source)

    def evaluate(self, source, **options):
        fit = pr.load("model")
        return pr.evaluate(fit, fit.read(source), **options)


class OnCommandLine:
    said = ""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, *words, **options):
        """A failure becomes the error that Python raises."""
        for name, value in options.items():
            values = [] if value is True else value if isinstance(value, list) else [value]
            words += (f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}", *values)
        status = main(list(map(str, words)))
        self.said = self.capsys.readouterr().err
        if status:
            raise pr.InputError(self.said)

    def fit(self, source, model="popular", **reading):
        self.run("fit", source, model=model, o="model", **reading)
        return pr.load("model")

    def update(self, source, **reading):
        self.run("update", "model", source, **reading)
        return pr.load("model")

    def recommend(self, **options):
        self.run("recommend", "model", o="out.parquet", **options)
        return pd.read_parquet("out.parquet")

    def predict(self, source):
        self.run("predict", "model", source, o="out.parquet")
        return pd.read_parquet("out.parquet")

    def evaluate(self, source, **options):
        self.run("evaluate", "model", source, o="out.csv", **options)
        return pd.read_csv("out.csv", index_col=0)["value"].to_dict()


@pytest.fixture(params=["python", "command line"])
def user(request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return InPython() if request.param == "python" else OnCommandLine(capsys)
