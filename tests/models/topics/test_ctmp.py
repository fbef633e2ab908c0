"""CTMP's updates, against dense float64 references."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from probrec.inference.engines import choose_engine
from scipy import optimize

from probrec.inference.updates import ope
from probrec.models import CTMP
from probrec.sparse.counts import SparseCounts

K = 3
VECTORS = np.random.default_rng(1).normal(size=(39, K))
WITH_VECTORS = {"encoder": VECTORS, "words": True}


@pytest.fixture(scope="module")
def data(small):
    return small.without_unused_items().with_words(np.random.default_rng(0).poisson(0.6, (39, 12)))


def started(model, data, dropout=0.0):
    model = model.resolve(data)
    engine = choose_engine(model, model.prepare(data), "cavi", dropout)
    return model, engine, engine.init(np.random.default_rng(0))


def arrays(posterior):
    return {site: [x[0].astype(float) for x in vars(q).values()] for site, q in posterior.items()}


@pytest.mark.parametrize("exact", [True, False])
def test_the_topics_update(data, exact):
    model, engine, state = started(CTMP(K, exact_topics=exact), data)
    (before,) = arrays(engine.posterior(state))["topics"]
    after, words = arrays(engine.posterior(engine.advance(state, 1)[0])), model.encode(data).words.toarray()
    (shares,) = after["item_topics"]
    counts = 0.01 + (before * (shares.T @ (words / (shares @ before))) if exact else shares.T @ words)
    np.testing.assert_allclose(after["topics"][0], counts / counts.sum(1, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize("alpha", [1.0, 2.0])
def test_ope_reaches_a_deterministic_solvers_optimum(alpha):
    rng = np.random.default_rng(0)
    words, topics, beta = rng.poisson(2, (4, 9)), rng.dirichlet(np.ones(9), 4), rng.random((4, 4))
    objective = ope.Objective(
        SparseCounts.from_scipy(sp.csr_array(words)), jnp.asarray(topics.T), alpha, beta, 8.0
    )
    keys, start = jax.random.split(jax.random.key(0), 20_000), ope.Walk.at(jnp.full((4, 4), 0.25))
    found = np.asarray(jax.lax.scan(lambda walk, key: ope.step(walk, objective, key), start, keys)[0].shares)
    for item in range(4):

        def loss(x, item=item):
            return (
                4 * np.square(x - beta[item]).sum()
                - (alpha - 1) * np.log(x).sum()
                - words[item] @ np.log(x @ topics)
            )

        simplex = {"bounds": [(1e-9, 1)] * 4, "constraints": {"type": "eq", "fun": lambda x: x.sum() - 1}}
        np.testing.assert_allclose(found[item], optimize.minimize(loss, [0.25] * 4, **simplex).x, atol=0.01)
