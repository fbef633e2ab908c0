import os
import tempfile

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import settings

import probrec as pr

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Workers and subprocesses share what they compile, for this run alone."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["PROBREC_CACHE"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        # The tests' time goes to compiling, and each worker has a core to itself.
        os.environ["XLA_FLAGS"] = (
            f"--xla_backend_optimization_level=1 {os.environ.get('XLA_FLAGS', '')}".strip()
        )
        os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def small():
    """30 × 40 counts, with an empty row, an empty column, and a row longer than any tile."""
    rng = np.random.default_rng(0)
    dense = rng.poisson(rng.gamma(0.5, 1, (30, 3)) @ rng.gamma(0.5, 1, (3, 40)))
    dense[1] += 1
    dense[4], dense[:, 7] = 0, 0
    return pr.Interactions.from_sparse(sp.csr_array(dense))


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
