"""Moments, intervals, quantiles and draws of the scores."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.serving.posterior import Gamma
from probrec.serving.uncertainty import Rates

FIRST = np.array([0])


def one_factor(concentration, rate):
    """The marginal of one row and one factor, with a chain for each concentration."""
    concentration = np.array(concentration, np.float32).reshape(-1, 1, 1)
    return Gamma(concentration, np.full_like(concentration, rate))


def test_the_moments_of_a_product_of_gammas():
    rates = Rates(one_factor([2], rate=1), one_factor([3], rate=2))
    np.testing.assert_allclose(rates.moments(FIRST, FIRST), [[3], [9]])


def test_sure_chains_that_disagree_have_a_variance():
    one_and_three = one_factor([1e9, 3e9], rate=1e9)
    ones = one_factor([1e9, 1e9], rate=1e9)
    np.testing.assert_allclose(Rates(one_and_three, ones).moments(FIRST, FIRST), [[2], [1]], rtol=1e-6)


def test_intervals_agree_with_posterior_draws(shop_fit):
    lists = shop_fit.recommend(shop_fit.users.ids[:5], n=4, interval=0.9)
    tree = shop_fit.to_arviz(lists["user"], lists["item"], draws=8000, prior=False)
    rates = tree.posterior["pair_rate"].sel(chain=0)
    draws = np.array([rates.sel(user=row.user, item=row.item) for row in lists.itertuples()])
    np.testing.assert_allclose(draws.mean(1), lists["score"], rtol=0.05)
    np.testing.assert_allclose(draws.std(1), lists["std"], rtol=0.1)
    is_inside = (lists[["lower"]].to_numpy() < draws) & (draws < lists[["upper"]].to_numpy())
    np.testing.assert_allclose(is_inside.mean(1), 0.9, atol=0.04)
    pd.testing.assert_series_equal(shop_fit.predict(lists, interval=0.9)["upper"], lists["upper"])


@pytest.mark.parametrize(("level", "bound"), [(0.9, "upper"), (0.1, "lower")])
def test_ranking_by_a_quantile(shop_fit, level, bound):
    users = shop_fit.users.ids[:20]
    by_quantile = shop_fit.recommend(users, n=3, rank_by=level, interval=0.8)
    by_mean = shop_fit.recommend(users, n=3)
    np.testing.assert_allclose(by_quantile["score"], by_quantile[bound], rtol=0.1)
    assert by_quantile["item"].tolist() != by_mean["item"].tolist()


def test_ranking_by_a_draw(shop_fit):
    best = shop_fit.recommend("c1", n=1, interval=0.9).iloc[0]

    def drawn_score(seed):
        return shop_fit.recommend("c1", candidates=best["item"], rank_by="draw", seed=seed)["score"][0]

    scores = [drawn_score(seed) for seed in range(300)]
    assert drawn_score(0) == scores[0]
    assert np.mean(scores) == pytest.approx(best["score"], abs=4 * float(stats.sem(scores)))
    assert np.std(scores) == pytest.approx(best["std"], rel=0.2)


def test_bad_requests(shop, shop_fit):
    with pytest.raises(pr.InputError, match="rank_by"):
        shop_fit.recommend(rank_by="best")
    with pytest.raises(pr.InputError, match="interval"):
        shop_fit.recommend(interval=90)
    with pytest.raises(pr.InputError, match="no posterior"):
        pr.fit(pr.models.Popular(), shop[0]).recommend(interval=0.9)
