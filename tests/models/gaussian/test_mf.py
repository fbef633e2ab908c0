"""MF and the bias model, against their declaration, NUTS and dense float64 regressions."""

from functools import cache
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from support import all_scores, count_compilations, points

import probrec as pr
from probrec.models import MF, Bias
from probrec.serving.histories import Histories
from probrec.sparse.csr import with_data

BIASED = MF(2, bayesian=False, regularization=1.0, bias_regularization=2.0)
UNBIASED = MF(2, bayesian=False, biases=False, regularization=1.0)
BIAS = Bias(2.0)
BAYESIAN = MF(2)
PRECISIONS = {BIASED: [1, 1, 2], UNBIASED: [1, 1], BIAS: [2]}  # of a row's factors and bias

each_mode = pytest.mark.parametrize("model", PRECISIONS, ids=["biased", "unbiased", "bias"])
each_model = pytest.mark.parametrize(
    "model", [*PRECISIONS, BAYESIAN], ids=["biased", "unbiased", "bias", "bayesian"]
)


@pytest.fixture(scope="module")
def fit_of(rated):
    return cache(lambda model: pr.fit(model, rated, steps=300))


def joined(sites, side, suffix=""):
    """A side's factors and then its bias."""
    names = [f"{side}_{kind}{suffix}" for kind in ("factors", "bias")]
    return np.concatenate([sites[name] for name in names if name in sites], axis=-1).astype(float)


def user_regression(model, fit, items, ratings):
    """The exact posterior of one user given the items, from the declaration's own formulas."""
    sites = points(fit.posterior)
    mean, spread = sites["ratings.scale"][:2]
    design = joined(sites, "item")
    item_biases = np.zeros(len(design))
    if "item_bias" in sites:
        item_biases = design[:, -1].copy()
        design[:, -1] = 1
    if model is BAYESIAN:
        prior_precision = joined(sites, "user", "_precision")
        prior_centre = joined(sites, "user", "_centre")
    else:
        prior_precision = np.array(PRECISIONS[model])
        prior_centre = 0

    noise_precision = sites.get("noise_precision", 1)
    residuals = (ratings - mean) / spread - item_biases[items]
    precision = noise_precision * design[items].T @ design[items] + np.diag(prior_precision)
    by_rating = np.linalg.solve(precision, noise_precision * design[items].T * residuals)
    row = by_rating.sum(1) + np.linalg.solve(precision, prior_precision * prior_centre)
    return SimpleNamespace(
        row=row,
        precision=precision,
        scores=mean + spread * (design @ row + item_biases),
        contributions=spread * design @ by_rating,  # all items × the rated ones
    )


@each_mode
def test_the_fit_is_the_declared_models_mode(rated, fit_of, model):
    fit = fit_of(model)
    values = points(fit.posterior)
    del values["ratings.scale"]

    def declared(values):
        log_joint, _ = log_density(model, (rated,), {}, values)
        return log_joint

    log_joint, gradients = jax.jit(jax.value_and_grad(declared))(values)
    assert float(log_joint) == pytest.approx(fit.elbo[0][-1], rel=1e-5)
    assert max(np.abs(gradient).max() for gradient in gradients.values()) < 2e-3


@each_model
@pytest.mark.parametrize("users", [[3], [0, 3, 8]], ids=["one", "several"])
def test_new_users_get_the_exact_solution(rated, fit_of, model, users):
    fit = fit_of(model)
    folded = fit.fitted.result.fold_in(Histories.of(rated.matrix[users]))
    rows = joined(points(folded.posterior), "user")
    scores = folded.scorer.scores(np.arange(len(users)))
    for place, user in enumerate(users):
        history = rated.matrix[[user]]
        exact = user_regression(model, fit, history.indices, history.data)
        np.testing.assert_allclose(rows[place], exact.row, atol=1e-4)
        np.testing.assert_allclose(scores[place], exact.scores, atol=1e-4)
        if model is BAYESIAN:
            variances = {site: q.variance[0] for site, q in folded.posterior.items()}
            np.testing.assert_allclose(joined(variances, "user")[place], 1 / np.diag(exact.precision), 1e-4)


@each_model
def test_an_explanation_gives_each_ratings_term_of_the_solution(rated, fit_of, model):
    user = 3
    item = 5
    fit = fit_of(model)
    history = rated.matrix[[user]]
    exact = user_regression(model, fit, history.indices, history.data)
    parts = fit.explain(user, item).items.dropna(subset="item").sort_values("item")
    np.testing.assert_allclose(parts["contribution"], exact.contributions[item], atol=1e-4)


@each_model
def test_other_values_and_settings_compile_nothing_new(rated, fit_of, model):
    fit_of(model)
    reversed_ratings = with_data(rated.matrix, 6 - rated.matrix.data)
    other = pr.Interactions.from_sparse(reversed_ratings, feedback="ratings")
    with count_compilations() as compiled:
        pr.fit(model.with_settings(regularization=3), other, steps=13, seed=1)
    assert compiled == []


@pytest.mark.slow
def test_gibbs_agrees_with_nuts(rated):
    mcmc = MCMC(NUTS(BAYESIAN, max_tree_depth=5), num_warmup=300, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(0), rated)
    draws = jax.device_get(mcmc.get_samples())
    means = draws["user_factors"] @ draws["item_factors"].mT + draws["user_bias"] + draws["item_bias"].mT
    ratings = rated.matrix.data
    expected = (ratings.mean() + ratings.std() * means.mean(0)).clip(0, 5)

    fit = pr.fit(BAYESIAN, rated, steps=3000)
    assert np.abs(all_scores(fit) - expected).mean() < 0.08
    noise_precision = fit.posterior["noise_precision"].mean.item()
    assert noise_precision == pytest.approx(draws["noise_precision"].mean(), rel=0.05)


def test_predictive_intervals_cover_held_out_ratings():
    rng = np.random.default_rng(0)
    values = 50 + 5 * rng.normal(size=(300, 3)) @ rng.normal(size=(3, 200)) + 3 * rng.normal(size=(300, 200))
    is_rated = rng.random(values.shape) < 0.4
    train, test = pr.split(pr.Interactions.from_sparse(sp.csr_array(values.clip(1) * is_rated)))
    fit = pr.fit(MF(3), train)
    found = fit.predict(test, interval=0.9)
    is_covered = pd.Series(test.values).between(found["lower"], found["upper"])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.02)
    assert (fit.recommend(0, rank_by=0.9)["score"] > fit.recommend(0)["score"]).all()


def test_a_fit_that_has_no_room_is_refused(small, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(pr.InputError, match="fewer factors"):
        pr.fit(MF(), small)


@pytest.mark.slow
def test_bayesian_mf_on_movielens(public):
    assert pr.compare([MF()], public("ml-1m"), metrics="rmse").scores["mean"].item() <= 0.845
