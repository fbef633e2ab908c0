"""BPR, against dense references and its declaration."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from support import count_compilations, points

import probrec as pr
from probrec.models import BPR
from probrec.sparse.csr import with_data
from probrec.sparse.pairs import Unused, preference_sum


@pytest.fixture(scope="module")
def fit(shop):
    train, _ = shop
    return pr.fit(BPR(4), train, steps=30)


def test_unused_items_are_drawn_evenly(small):
    n_draws = 20_000
    is_unused = small.matrix.toarray() == 0
    drawn = np.asarray(Unused.of(small.matrix).draw(jax.random.key(0), n_draws))
    shares = np.array([np.bincount(row, minlength=small.n_items) for row in drawn]) / n_draws
    np.testing.assert_allclose(shares, is_unused / is_unused.sum(1, keepdims=True), rtol=0.2)


def test_the_preferences_have_the_dense_value_and_gradient(small):
    rng = np.random.default_rng(0)
    is_used = small.matrix.toarray() > 0
    negatives = np.array([rng.choice(np.flatnonzero(~row), 4) for row in is_used])
    factors = [rng.normal(size=(n_rows, 3)) for n_rows in small.matrix.shape]

    def sparse(theta, beta):
        return preference_sum(small.counts, negatives, theta, beta)

    def dense(theta, beta):
        scores = theta @ beta.T
        negative_scores = scores[np.arange(small.n_users)[:, None], negatives]
        differences = scores[..., None] - negative_scores[:, None]  # users × items × negatives
        return (is_used * jax.nn.log_sigmoid(differences).mean(-1)).sum()

    found = jax.jit(jax.value_and_grad(sparse, (0, 1)))(*factors)
    expected = jax.jit(jax.value_and_grad(dense, (0, 1)))(*factors)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)


def test_the_trace_is_the_declared_log_density(shop, fit):
    train, _ = shop

    @jax.jit
    def declared(values):
        log_joint, _ = log_density(handlers.seed(BPR(4), 0), (train,), {}, values)
        return log_joint

    assert float(declared(points(fit.posterior))) == pytest.approx(fit.elbo[0][-1], abs=0.03 * len(train))


def test_other_values_and_settings_compile_nothing_new(shop, fit):
    train, _ = shop
    doubled = pr.Interactions.from_sparse(with_data(train.matrix, 2 * train.matrix.data))
    with count_compilations() as compiled:
        pr.fit(BPR(4, regularization=2), doubled, steps=13, seed=1)
    assert compiled == []
