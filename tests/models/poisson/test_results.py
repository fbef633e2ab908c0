"""Fold-in, quick updates and explanations of Gamma factors, against dense float64 calculations."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from probrec.inference.updates.gamma_prior import GammaPrior
from probrec.models.poisson.results import GammaFactors
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Gamma, Structure

CHAINS = 2
USERS = 6
ITEMS = 9
USER_PRIOR = GammaPrior(shape=0.3, mean_rate=1.5)
ITEM_PRIOR = GammaPrior(shape=0.2, mean_rate=0.8)
RATE_SHAPE = 2.0

COUNTS = np.random.default_rng(1).poisson(1.0, (USERS, ITEMS)).astype(np.float32)
COUNTS[2] = 0


def made_up(factors=3, hierarchical=False):
    """A result with random numbers, as none of these tests needs a fit."""
    rng = np.random.default_rng(0)

    def uniform(*shape):
        return rng.uniform(0.5, 3, (CHAINS, *shape)).astype(np.float32)

    posterior = {}
    priors = []
    for side, rows, prior in (("user", USERS, USER_PRIOR), ("item", ITEMS, ITEM_PRIOR)):
        posterior[f"{side}_factors"] = Gamma(uniform(rows, factors), uniform(rows, factors))
        if hierarchical:
            shape = np.full((CHAINS, rows), RATE_SHAPE + factors * prior.shape, np.float32)
            posterior[f"{side}_rate"] = Gamma(shape, uniform(rows))
        priors.append(replace(prior, rate_shape=RATE_SHAPE if hierarchical else None))
    sides = {site: site.partition("_")[0] for site in posterior}
    return GammaFactors.of(posterior, Structure("user_factors", "item_factors", sides), *priors)


def folded(result, counts=COUNTS):
    return result.fold_in(Histories.of(sp.csr_array(counts)))


def updated(result, new_counts):
    old = sp.csr_array(COUNTS)
    old.resize(new_counts.shape)
    new = sp.csr_array(new_counts.astype(np.float32))
    return result.update(Change(old, old + new, new))


def shared_out(counts, theta, beta):
    """Chains × users × items × factors, from chains × rows × factors."""
    rates = theta[:, :, None].astype(float) * beta[:, None]
    return counts[..., None] * rates / rates.sum(3, keepdims=True)


def test_with_one_factor_fold_in_is_the_exact_posterior():
    result = made_up(factors=1)
    beta = result.posterior["item_factors"].mean[..., 0]
    shape = USER_PRIOR.shape + COUNTS.sum(1)
    rate = USER_PRIOR.mean_rate + beta.sum(1, keepdims=True)

    new = folded(result)
    assert_allclose(new.posterior["user_factors"].mean[..., 0], shape / rate, rtol=1e-5)
    assert_allclose(new.posterior["user_factors"].variance[..., 0], shape / rate**2, rtol=1e-5)
    assert_allclose(new.scorer.scores(np.arange(USERS)), (shape / rate).T @ beta / CHAINS, rtol=1e-5)


def test_fold_in_converges_to_the_fixed_point(monkeypatch):
    monkeypatch.setattr("probrec.inference.updates.poisson._FOLD_IN_STEPS", 500)
    result = made_up()
    beta = result.posterior["item_factors"].mean
    theta = folded(result).posterior["user_factors"]

    shapes = USER_PRIOR.shape + shared_out(COUNTS, theta.mean, beta).sum(2)
    rates = USER_PRIOR.mean_rate + beta.sum(1, keepdims=True)
    assert_allclose(theta.concentration, shapes, rtol=1e-5)
    assert_allclose(theta.mean, shapes / rates, rtol=1e-5)


def test_a_hierarchical_fold_in_equals_the_dense_steps():
    """Five steps at the average user's rate, and then one update of each user's own."""
    result = made_up(hierarchical=True)
    beta = result.posterior["item_factors"].mean.astype(float)
    exposure = beta.sum(1, keepdims=True)
    typical_rates = exposure + result.posterior["user_rate"].mean.mean(1)[:, None, None]

    def row_rates(theta):
        return (RATE_SHAPE + 3 * USER_PRIOR.shape) / (RATE_SHAPE / USER_PRIOR.mean_rate + theta.sum(2))

    shapes = USER_PRIOR.shape + COUNTS @ (beta / typical_rates)
    for _ in range(5):
        shapes = USER_PRIOR.shape + shared_out(COUNTS, shapes / typical_rates, beta).sum(2)
    theta = shapes / (exposure + row_rates(shapes / typical_rates)[..., None])

    new = folded(result).posterior
    assert_allclose(new["user_factors"].concentration, shapes, rtol=1e-5)
    assert_allclose(new["user_factors"].mean, theta, rtol=1e-5)
    assert_allclose(new["user_rate"].mean, row_rates(theta), rtol=1e-5)


@pytest.mark.parametrize("hierarchical", [True, False])
def test_a_user_folds_in_alone_as_among_others(hierarchical):
    result = made_up(hierarchical=hierarchical)
    together = folded(result)
    together.check((USERS, ITEMS))
    for user in range(USERS):
        alone = folded(result, COUNTS[[user]])
        assert_allclose(alone.scorer.user_factors[0], together.scorer.user_factors[user], rtol=1e-5)


def test_an_update_shares_a_count_out_by_the_mean_factors():
    result = made_up()
    theta = result.posterior["user_factors"]
    beta = result.posterior["item_factors"]
    new_counts = np.zeros((USERS, ITEMS))
    new_counts[[0, 3], [5, 1]] = 4, 1  # no two share a user or an item
    shares = shared_out(new_counts, theta.mean, beta.mean)
    new_theta = (theta.concentration + shares.sum(2)) / (USER_PRIOR.mean_rate + beta.mean.sum(1)[:, None])
    new_beta = (beta.concentration + shares.sum(1)) / (ITEM_PRIOR.mean_rate + new_theta.sum(1)[:, None])

    after = updated(result, new_counts).posterior
    assert_allclose(after["user_factors"].mean, new_theta, rtol=1e-5)
    assert_allclose(after["item_factors"].mean, new_beta, rtol=1e-5)


@pytest.mark.parametrize("hierarchical", [True, False])
def test_new_users_and_items_hold_their_prior_and_their_counts(hierarchical):
    new_counts = np.random.default_rng(2).poisson(1.0, (USERS + 2, ITEMS + 1))
    after = updated(made_up(hierarchical=hierarchical), new_counts)
    after.check(new_counts.shape)
    user_totals = after.posterior["user_factors"].concentration[0, USERS:].sum(1)
    item_totals = after.posterior["item_factors"].concentration[0, ITEMS:].sum(1)
    assert_allclose(user_totals, 3 * USER_PRIOR.shape + new_counts[USERS:].sum(1), rtol=1e-5)
    assert_allclose(item_totals, 3 * ITEM_PRIOR.shape + new_counts[:, ITEMS:].sum(0), rtol=1e-5)


def test_a_return_takes_no_shape_below_the_priors():
    returns = np.zeros((USERS, ITEMS))
    returns[0, 0] = -1000
    after = updated(made_up(), returns).posterior
    assert_allclose(after["user_factors"].concentration[:, 0], USER_PRIOR.shape)
    assert_allclose(after["item_factors"].concentration[:, 0], ITEM_PRIOR.shape)


def test_an_update_leaves_point_items_as_they_are():
    result = replace(made_up(), item_prior=None)
    after = updated(result, np.ones((USERS, ITEMS)))
    assert after.posterior["item_factors"] is result.posterior["item_factors"]
    assert (after.posterior["user_factors"].concentration > result.rates.theta.concentration).all()


def test_a_past_item_explains_the_score_that_its_counts_give(monkeypatch):
    """At the fixed point a factor is (prior + Σ shares) / rate, so the score is a sum over past items."""
    monkeypatch.setattr("probrec.inference.updates.poisson._FOLD_IN_STEPS", 500)
    result = folded(made_up())
    theta = result.posterior["user_factors"]
    beta = result.posterior["item_factors"].mean
    user = 0
    item = 7
    history = sp.csr_array(COUNTS[[user]])

    shares = shared_out(COUNTS, theta.mean, beta)[:, user, history.indices]
    score_per_count = beta[:, item] / theta.rate[:, user]  # chains × factors
    expected = (shares * score_per_count[:, None]).sum(2).mean(0)
    assert_allclose(result.explain(user, history, item), expected, rtol=1e-4)
