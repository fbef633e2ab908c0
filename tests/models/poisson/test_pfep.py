"""PFEP's updates, against dense float64 references."""

import jax.numpy as jnp
import numpy as np
import pytest
from probrec.inference.engines import choose_engine
from scipy import special

import probrec as pr
from probrec.models import CTMP, PFEP
from probrec.models.poisson import normal_items
from probrec.sparse.counts import dropout_scale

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


def mean(q):
    return q[0] / q[1]


def log_mean(q):
    return special.digamma(q[0]) - np.log(q[1])


def shared_out(counts, log_theta, log_beta):
    return counts[..., None] * special.softmax(log_theta[:, None] + log_beta, axis=2)


def masked(data, dropout, state):
    return data.matrix.toarray() * np.asarray(
        dropout_scale(*np.ogrid[:30, :39], dropout, np.uint32(state.mask_seed))
    )


def design(model, data):
    text = model.encode(data)
    return np.hstack([np.ones((39, 1)), text.words.toarray(), text.vectors]).astype(float)


def weights(q):
    return np.vstack([q[f"network$params.{name}"][0] for name in ("bias", "words", "vectors")])


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_gamma_sweep(data, dropout):
    model, engine, state = started(PFEP(K, **WITH_VECTORS), data, dropout)
    q, counts = arrays(engine.posterior(state)), masked(data, dropout, state)
    positive = np.maximum(design(model, data) @ weights(q), 1e-6)
    shape = model.item_shape + model.strength * positive / positive.sum(1, keepdims=True)
    shape += shared_out(counts, log_mean(q["user_factors"]), log_mean(q["item_factors"])).sum(0)
    items = shape, mean(q["item_rate"])[:, None] + mean(q["user_factors"]).sum(0)
    users = model.user_shape + shared_out(counts, log_mean(q["user_factors"]), log_mean(items)).sum(1)
    after = arrays(engine.posterior(engine.advance(state, 1)[0]))
    np.testing.assert_allclose(after["item_factors"], items, rtol=1e-4)
    np.testing.assert_allclose(after["user_factors"][0], users, rtol=1e-4)


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("model", [PFEP(K, prior="normal", diagonal=False, **WITH_VECTORS), CTMP(K)])
def test_a_normal_sweep(data, model, dropout):
    model, engine, state = started(model, data, dropout)
    q, counts = arrays(engine.posterior(state)), masked(data, dropout, state)
    centre = q["item_topics"][0] if model.name == "ctmp" else design(model, data) @ weights(q)
    given = shared_out(counts, log_mean(q["user_factors"]), np.log(mean(q["item_factors"]))).sum(0)
    h = model.strength * centre - mean(q["user_factors"]).sum(0)
    beta = np.maximum((h + np.sqrt(h**2 + 4 * model.strength * given)) / (2 * model.strength), 1e-12)
    shape = model.user_shape + shared_out(counts, log_mean(q["user_factors"]), np.log(beta)).sum(1)
    after = arrays(engine.posterior(engine.advance(state, 1)[0]))
    np.testing.assert_allclose(mean(after["item_factors"]), beta, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(
        mean(after["user_factors"]), shape / (model.mean_user_rate + beta.sum(0)), rtol=1e-4
    )


def test_a_tiny_factor_does_not_cancel_to_zero():
    assert float(normal_items.best_factors(jnp.zeros(()), 1.0, 5500.0, 0.055)) == pytest.approx(
        1e-5, rel=1e-5
    )


@pytest.mark.parametrize("prior", ["gamma", "normal"])
def test_the_weights_reach_the_ridge_solution(data, prior):
    model, engine, state = started(PFEP(K, prior=prior, diagonal=False, **WITH_VECTORS), data)
    state, x = engine.advance(state, 2)[0], design(model, data)
    q, totals = arrays(engine.posterior(state)), data.matrix.sum(axis=0)[:, None]
    target, importance = mean(q["item_factors"]), 1.0
    if prior == "gamma":
        target, importance = (
            (q["item_factors"][0] - np.asarray(state.prior[0])) / totals,
            totals / (totals + 2),
        )
    exact = np.linalg.solve(
        x.T @ (importance * x) + model.ridge * np.eye(x.shape[1]), x.T @ (importance * target)
    )
    np.testing.assert_allclose(
        weights(arrays(engine.posterior(engine.update_network(state, 60)))), exact, atol=2e-5
    )


def test_the_thesis_has_a_diagonal_layer_when_the_widths_agree(data):
    model, engine, state = started(PFEP(K, VECTORS, "normal", strength=1, weight_steps=5), data)
    q, vectors = arrays(engine.posterior(state)), model.encode(data).vectors
    for k in range(K):
        x = np.column_stack([np.ones(39), vectors[:, k]])
        exact = np.linalg.solve(x.T @ x + model.ridge * np.eye(2), x.T @ mean(q["item_factors"])[:, k])
        np.testing.assert_allclose(
            [q[f"network$params.{n}"][0][k] for n in ("bias", "vectors")], exact, atol=1e-5
        )


def test_the_thesis_updates_never_lower_the_elbo(data):
    (elbo,) = pr.fit(PFEP(K, prior="normal"), data, chains=1, steps=60).elbo
    assert elbo[-1] > elbo[0]
    assert np.diff(elbo).min() > -1e-6 * abs(elbo[-1]) - 1e-3
