import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy import stats

import probrec as pr
from probrec.api import sbc
from probrec.diagnostics.checks import factor_use
from probrec.serving.posterior import Gamma
from probrec.serving.uncertainty import Rates


def gamma(shape, rate):
    return Gamma(*(np.reshape(x, (-1, 1, 1)).astype(np.float32) for x in (shape, rate)))


def test_closed_form_moments():
    pair = np.zeros((2, 1), int)
    np.testing.assert_allclose(Rates(gamma(2, 1), gamma(3, 2)).moments(*pair), [[3], [9]])
    # Two sure chains that disagree, at 1 and at 3.
    sure = Rates(gamma([1e9, 3e9], [1e9, 1e9]), gamma([1e9, 1e9], [1e9, 1e9]))
    np.testing.assert_allclose(sure.moments(*pair), [[2], [1]], rtol=1e-6)


def test_intervals_agree_with_posterior_draws(shop_fit):
    lists = shop_fit.recommend(shop_fit.users.ids[:5], n=4, interval=0.9)
    rates = shop_fit.to_arviz(lists["user"], lists["item"], draws=8000, prior=False).posterior["pair_rate"][0]
    draws = np.array([rates.sel(user=row.user, item=row.item) for row in lists.itertuples()])
    np.testing.assert_allclose(draws.mean(1), lists["score"], rtol=0.05)
    np.testing.assert_allclose(draws.std(1), lists["std"], rtol=0.1)
    inside = (lists[["lower"]].to_numpy() < draws) & (draws < lists[["upper"]].to_numpy())
    np.testing.assert_allclose(inside.mean(1), 0.9, atol=0.04)
    pd.testing.assert_series_equal(shop_fit.predict(lists, interval=0.9)["upper"], lists["upper"])


@pytest.mark.parametrize(("level", "bound"), [(0.9, "upper"), (0.1, "lower")])
def test_ranking_by_a_quantile(shop_fit, level, bound):
    lists = shop_fit.recommend(shop_fit.users.ids[:20], n=3, rank_by=level, interval=0.8)
    np.testing.assert_allclose(lists["score"], lists[bound], rtol=0.1)
    assert lists["item"].tolist() != shop_fit.recommend(shop_fit.users.ids[:20], n=3)["item"].tolist()


def test_ranking_by_a_draw(shop_fit):
    best = shop_fit.recommend("c1", n=1, interval=0.9).iloc[0]
    options = {"candidates": best["item"], "rank_by": "draw"}
    scores = [shop_fit.recommend("c1", seed=seed, **options)["score"][0] for seed in (0, *range(300))]
    assert scores[0] == scores[1]
    assert np.mean(scores) == pytest.approx(best["score"], abs=4 * float(stats.sem(scores)))
    assert np.std(scores) == pytest.approx(best["std"], rel=0.2)


def test_bad_requests(shop, shop_fit):
    with pytest.raises(pr.InputError, match="rank_by"):
        shop_fit.recommend(rank_by="best")
    with pytest.raises(pr.InputError, match="interval"):
        shop_fit.recommend(interval=90)
    with pytest.raises(pr.InputError, match="no posterior"):
        pr.fit(pr.models.Popular(), shop[0]).recommend(interval=0.9)
    with pytest.raises(pr.InputError, match=r"400 users × 3\d\d items would take [\d.]+ GB"):
        shop_fit.to_arviz(shop_fit.users.ids, shop_fit.items.ids)


def test_checks_pass_on_poisson_data_and_catch_binary_data(shop_fit):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 1, (300, 3)) @ rng.gamma(0.5, 1, (3, 200)))
    right = pr.fit(pr.models.HPF(3), pr.Interactions.from_sparse(sp.csr_array(counts)), chains=1).check()
    assert right.loc["density", "observed"] == (counts > 0).mean()
    np.testing.assert_allclose(right["mean"], right["observed"], rtol=0.06)
    repeats = shop_fit.check(draws=3).loc["share of counts above 1"]
    assert repeats["observed"] == 0 < repeats["lower"]


def test_the_true_model_is_calibrated_and_a_wrong_one_is_not():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 0.5, (1500, 3)) @ rng.gamma(0.5, 0.5, (3, 200))

    def counts(rates):
        return pr.Interactions.from_sparse(sp.csr_array(rng.poisson(rates)))

    fit = pr.fit(pr.models.HPF(3, user_shape=0.5, item_shape=0.5), counts(rates), chains=1, steps=100)
    right = fit.calibration(counts(rates / 4))
    np.testing.assert_allclose(right.totals["covered_exactly"], 0.9, atol=0.04)
    assert right.totals["users"].tolist() == [500, 500, 500, 1500]
    bands = right.probabilities.loc["all"].query("pairs * predicted > 500")
    np.testing.assert_allclose(bands["observed"], bands["predicted"], rtol=0.12)
    fickle = fit.calibration(counts(rates / 4 * rng.exponential(1, (1500, 1))))
    assert fickle.totals.loc["all", "covered"] < 0.6


def test_a_dead_factor_is_found():
    blocks = sp.csr_array(np.kron(np.eye(2), np.full((6, 5), [[3], [1], [1], [1], [1], [1]])))
    shapes = [np.kron([[9, 0.01, 0.01], [0.01, 9, 0.01]], np.ones((1, n, 1))).astype("f") for n in (6, 5)]
    use = factor_use(Rates(*(Gamma(x, np.ones_like(x)) for x in shapes)), blocks)
    assert use["dead"].tolist() == [False, False, True]
    np.testing.assert_allclose(use[["share", "items"]][:2], [[0.5, 5]] * 2, rtol=1e-4)


def test_simulation_based_calibration_tells_the_right_prior_from_a_wrong_one(monkeypatch):
    model = pr.models.HPF(1, False, 2.0, 2.0, mean_user_rate=1.0, mean_item_rate=1.0)
    options = {"users": 4, "items": 4, "runs": 30, "chains": 1, "steps": 30}
    assert (pr.sbc(model, **options).summary["p_value"] > 0.01).all()
    wrong = pr.models.HPF(1, False, 50.0, 50.0, mean_user_rate=100.0, mean_item_rate=100.0)
    monkeypatch.setattr(sbc, "fit", lambda _, data, **options: pr.fit(wrong, data, **options))
    assert pr.sbc(model, **options).summary.loc["total", "p_value"] < 1e-6


@pytest.fixture(scope="module")
def tree(shop_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("arviz") / "model"
    shop_fit.save(path)
    return pr.load(path).to_arviz(["c3", "c1"], draws=2000)


def test_the_tree_holds_the_right_numbers(tree, shop, shop_fit):
    rows = shop[0].to_frame().set_index(["user", "item"])["value"]
    observed = tree.observed_data["counts"].to_series()
    assert observed.tolist() == rows.reindex(observed.index, fill_value=0).tolist()
    expected = stats.poisson.logpmf(tree.observed_data["counts"], tree.posterior["pair_rate"])
    np.testing.assert_allclose(tree.log_likelihood["counts"], expected, rtol=1e-4, atol=1e-5)
    total = shop_fit.recommend("c1", n=1000, include_seen=True)["score"].sum()
    assert tree.posterior["user_total"].sel(user="c1").mean() == pytest.approx(total, rel=0.03)
    assert tree.posterior_predictive["counts"].mean() == pytest.approx(
        float(tree.posterior["pair_rate"].mean()), rel=0.05
    )
    assert tree.prior["user_rate"].mean() == pytest.approx(
        shop_fit.training.settings["mean_user_rate"], rel=0.05
    )
    np.testing.assert_array_equal(tree.optimization["elbo"][0].dropna("step"), shop_fit.elbo[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_reads_the_tree(tree):
    arviz_stats, arviz_plots = pytest.importorskip("arviz_stats"), pytest.importorskip("arviz_plots")
    pytest.importorskip("matplotlib").use("agg")
    summary = arviz_stats.summary(tree, var_names="user_total", kind="stats", round_to=3)
    assert summary.loc["user_total[c1]", "mean"] == pytest.approx(
        float(tree.posterior["user_total"][0, :, 1].mean()), abs=0.01
    )
    assert arviz_stats.loo(tree).elpd < tree.log_likelihood["counts"].sum(["user", "item"]).mean()
    assert len(arviz_stats.compare({"one": tree, "same": tree})) == 2
    assert arviz_plots.plot_ppc_tstat(tree, backend="matplotlib").viz["figure"].item().axes


def test_an_export_allocates_for_its_corner_alone():
    rows = np.arange(200_000)
    data = pr.Interactions.from_sparse(sp.coo_array((np.ones(len(rows)), (rows, rows % 30))))
    fit = pr.fit(pr.models.HPF(16), data, chains=1, steps=1)
    fit.to_arviz(range(20), draws=10, prior=False)  # imports
    tracemalloc.start()
    fit.to_arviz(range(20), draws=10, prior=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < fit.scorer.user_factors.nbytes / 2
