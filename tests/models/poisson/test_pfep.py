"""PFEP's updates, against dense float64 references."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import count_compilations

import probrec as pr
from probrec.models import CTMP, PFEP
from probrec.models.poisson import normal_items
from probrec.serving.posterior import Gamma
from probrec.sparse.counts import dropout_scale

USERS = 30
ITEMS = 39
FACTORS = 3
WORDS = np.random.default_rng(0).poisson(0.6, (ITEMS, 12))
VECTORS = np.random.default_rng(1).normal(size=(ITEMS, FACTORS))
GAMMA = PFEP(FACTORS, VECTORS, words=True)
NORMAL = PFEP(FACTORS, VECTORS, "normal", words=True, diagonal=False)

both_priors = pytest.mark.parametrize("model", [GAMMA, NORMAL], ids=lambda model: model.prior)


@pytest.fixture(scope="module")
def data(small):
    return small.without_unused_items().with_words(WORDS)


class Started(NamedTuple):
    model: object  # resolved
    engine: object
    state: object  # after the warm-up


def started(model, data, dropout=0.0):
    model = model.resolve(data)
    engine = model.coordinate_ascent(model.prepare(data), dropout)
    return Started(model, engine, engine.init(np.random.default_rng(0)))


def dense_posterior(engine, state):
    """The one chain, in float64."""
    return {
        site: type(q)(*(array[0].astype(float) for array in q.parameters.values()))
        for site, q in engine.posterior(state).items()
    }


def expected_log(q):
    return special.digamma(q.concentration) - np.log(q.rate)


def shared_out(counts, log_theta, log_beta):
    """Users × items × factors."""
    return counts[..., None] * special.softmax(log_theta[:, None] + log_beta, axis=2)


def masked_counts(data, dropout, state):
    mask = dropout_scale(*np.ogrid[:USERS, :ITEMS], dropout, np.uint32(state.mask_seed))
    return data.matrix.toarray() * np.asarray(mask)


def design_matrix(model, data):
    text = model.encode(data)
    return np.hstack([np.ones((ITEMS, 1)), text.words.toarray(), text.vectors]).astype(float)


def stacked_weights(q):
    return np.vstack([q[f"network$params.{name}"].mean for name in ("bias", "words", "vectors")])


def ridge_solution(design, target, ridge, importance=1.0):
    gram = design.T @ (importance * design) + ridge * np.eye(design.shape[1])
    return np.linalg.solve(gram, design.T @ (importance * target))


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_gamma_sweep(data, dropout):
    model, engine, state = started(GAMMA, data, dropout)
    q = dense_posterior(engine, state)
    counts = masked_counts(data, dropout, state)
    log_theta = expected_log(q["user_factors"])

    outputs = np.maximum(design_matrix(model, data) @ stacked_weights(q), 1e-6)
    prior_shapes = model.item_shape + model.strength * outputs / outputs.sum(1, keepdims=True)
    item_counts = shared_out(counts, log_theta, expected_log(q["item_factors"])).sum(0)
    item_rates = q["item_rate"].mean[:, None] + q["user_factors"].mean.sum(0)
    items = Gamma(prior_shapes + item_counts, item_rates)
    user_shapes = model.user_shape + shared_out(counts, log_theta, expected_log(items)).sum(1)

    after = dense_posterior(engine, engine.advance(state, 1)[0])
    np.testing.assert_allclose(after["item_factors"].concentration, items.concentration, rtol=1e-4)
    np.testing.assert_allclose(after["item_factors"].rate, items.rate, rtol=1e-4)
    np.testing.assert_allclose(after["user_factors"].concentration, user_shapes, rtol=1e-4)


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("model", [NORMAL, CTMP(FACTORS)], ids=lambda model: model.name)
def test_a_normal_sweep(data, model, dropout):
    model, engine, state = started(model, data, dropout)
    q = dense_posterior(engine, state)
    counts = masked_counts(data, dropout, state)
    log_theta = expected_log(q["user_factors"])

    is_ctmp = model.name == "ctmp"
    centre = q["item_topics"].mean if is_ctmp else design_matrix(model, data) @ stacked_weights(q)
    item_counts = shared_out(counts, log_theta, np.log(q["item_factors"].mean)).sum(0)
    slope = model.strength * centre - q["user_factors"].mean.sum(0)
    root = (slope + np.sqrt(slope**2 + 4 * model.strength * item_counts)) / (2 * model.strength)
    beta = np.maximum(root, 1e-12)
    user_shapes = model.user_shape + shared_out(counts, log_theta, np.log(beta)).sum(1)
    theta = user_shapes / (model.mean_user_rate + beta.sum(0))

    after = dense_posterior(engine, engine.advance(state, 1)[0])
    np.testing.assert_allclose(after["item_factors"].mean, beta, rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(after["user_factors"].mean, theta, rtol=1e-4)


def test_a_tiny_factor_does_not_cancel_to_zero():
    best = normal_items.best_factors(jnp.zeros(()), precision=1.0, exposure=5500.0, counts=0.055)
    assert float(best) == pytest.approx(1e-5, rel=1e-5)


@both_priors
def test_the_weights_reach_the_ridge_solution(data, model):
    model, engine, state = started(model, data)
    state, _ = engine.advance(state, 2)
    items = dense_posterior(engine, state)["item_factors"]
    design = design_matrix(model, data)
    if model.prior == "gamma":
        totals = data.matrix.sum(axis=0)[:, None]
        shares = (items.concentration - np.asarray(state.prior_shape)) / totals
        exact = ridge_solution(design, shares, model.ridge, importance=totals / (totals + 2))
    else:
        exact = ridge_solution(design, items.mean, model.ridge)

    after = dense_posterior(engine, engine.update_network(state, 60))
    np.testing.assert_allclose(stacked_weights(after), exact, atol=2e-5)


def test_the_thesis_has_a_diagonal_layer_when_the_widths_agree(data):
    model, engine, state = started(PFEP(FACTORS, VECTORS, "normal", strength=1, weight_steps=5), data)
    q = dense_posterior(engine, state)
    vectors = model.encode(data).vectors
    for factor in range(FACTORS):
        design = np.column_stack([np.ones(ITEMS), vectors[:, factor]])
        exact = ridge_solution(design, q["item_factors"].mean[:, factor], model.ridge)
        weights = [q[f"network$params.{name}"].mean[factor] for name in ("bias", "vectors")]
        np.testing.assert_allclose(weights, exact, atol=1e-5)


def test_the_thesis_updates_never_lower_the_elbo(data):
    (elbo,) = pr.fit(PFEP(FACTORS, prior="normal"), data, chains=1, steps=60).elbo
    assert elbo[-1] > elbo[0]
    assert np.diff(elbo).min() > -1e-6 * abs(elbo[-1]) - 1e-3


@both_priors
def test_a_second_fit_of_the_same_shapes_compiles_nothing(data, model):
    pr.fit(model, data, chains=1, steps=10)
    doubled = pr.Interactions.from_sparse(2 * data.matrix).with_words(WORDS)
    other = replace(model, encoder=-VECTORS, strength=2, ridge=1, weight_steps=2, user_shape=0.3)
    with count_compilations() as compiled:
        pr.fit(other, doubled, chains=2, steps=20, seed=1)
    assert compiled == []
