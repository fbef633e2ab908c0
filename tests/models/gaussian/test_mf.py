"""MF, against its declaration and NUTS."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from support import all_scores, points

import probrec as pr
from probrec.models import MF, Bias


@pytest.mark.parametrize("model", [MF(2, False, True, 1.0, 2.0), MF(2, False, False, 1.0), Bias(2.0)])
def test_mf_finds_the_declared_models_mode(rated, model):
    fit = pr.fit(model, rated, steps=300)
    values = {site: x for site, x in points(fit.posterior).items() if site != "ratings.scale"}
    log_joint, slopes = jax.jit(jax.value_and_grad(lambda x: log_density(model, (rated,), {}, x)[0]))(values)
    assert float(log_joint) == pytest.approx(fit.elbo[0][-1], rel=1e-5)
    assert max(np.abs(x).max() for x in slopes.values()) < 2e-3


def test_gibbs_agrees_with_nuts(rated):
    model, ratings = MF(2), rated.matrix.tocoo()
    mcmc = MCMC(NUTS(model, max_tree_depth=5), num_warmup=300, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(0), rated)
    q = jax.device_get(mcmc.get_samples())
    means = (
        q["user_factors"] @ q["item_factors"].swapaxes(1, 2) + q["user_bias"] + q["item_bias"].swapaxes(1, 2)
    )
    expected = (ratings.data.mean() + ratings.data.std() * means.mean(0)).clip(0, 5)
    fit = pr.fit(model, rated, steps=3000)
    assert np.abs(all_scores(fit) - expected).mean() < 0.08
    assert fit.posterior["noise_precision"].mean.item() == pytest.approx(
        q["noise_precision"].mean(), rel=0.05
    )


def test_predictive_intervals_cover_held_out_ratings():
    rng = np.random.default_rng(0)
    values = 50 + 5 * rng.normal(size=(300, 3)) @ rng.normal(size=(3, 200)) + 3 * rng.normal(size=(300, 200))
    train, test = pr.split(
        pr.Interactions.from_sparse(sp.csr_array(values.clip(1) * (rng.random(values.shape) < 0.4)))
    )
    fit = pr.fit(MF(3), train)
    found = fit.predict(test, interval=0.9)
    assert pd.Series(test.values).between(found["lower"], found["upper"]).mean() == pytest.approx(
        0.9, abs=0.02
    )
    assert (fit.recommend(0, rank_by=0.9)["score"] > fit.recommend(0)["score"]).all()


def test_bayesian_mf_on_movielens(public):
    assert pr.compare([MF()], public("ml-1m"), metrics="rmse").scores["mean"].item() <= 0.845
