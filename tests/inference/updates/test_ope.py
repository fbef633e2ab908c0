"""OPE, against SciPy's solver."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy import optimize

from probrec.inference.updates import ope
from probrec.sparse.counts import SparseCounts

PRECISION = 8.0
SIMPLEX = {"bounds": [(1e-9, 1)] * 4, "constraints": {"type": "eq", "fun": lambda x: x.sum() - 1}}

run = jax.jit(ope.run)


@pytest.mark.parametrize("alpha", [1.0, 2.0])
def test_it_reaches_a_deterministic_solvers_optimum(alpha):
    rng = np.random.default_rng(0)
    words = rng.poisson(2, (4, 9))
    topics = rng.dirichlet(np.ones(9), 4)
    item_factors = rng.random((4, 4))
    counts = SparseCounts.from_scipy(sp.csr_array(words))
    objective = ope.Objective(counts, jnp.asarray(topics.T), alpha, item_factors, PRECISION)
    start = ope.init(jnp.full((4, 4), 0.25, jnp.float32))
    found, first_terms = run(start, objective, jax.random.key(0), 20_000)
    np.testing.assert_allclose(first_terms, words @ np.log(topics.mean(0)), rtol=1e-5)

    def loss(shares, item):
        text_part = (alpha - 1) * np.log(shares).sum() + words[item] @ np.log(shares @ topics)
        return PRECISION / 2 * np.square(shares - item_factors[item]).sum() - text_part

    for item, shares in enumerate(np.asarray(found.shares)):
        optimum = optimize.minimize(loss, [0.25] * 4, args=(item,), **SIMPLEX).x
        np.testing.assert_allclose(shares, optimum, atol=0.01)
