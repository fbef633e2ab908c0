"""The export to ArviZ."""

import tracemalloc

import matplotlib
import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

import probrec as pr


@pytest.fixture(scope="module")
def tree(shop_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("arviz") / "model"
    shop_fit.save(path)
    return pr.load(path).to_arviz(["c3", "c1"], draws=2000)


def test_the_observed_data_are_the_training_values(tree, shop):
    training_values = shop[0].to_frame().set_index(["user", "item"])["value"]
    observed = tree.observed_data["counts"].to_series()
    assert observed.tolist() == training_values.reindex(observed.index, fill_value=0).tolist()


def test_the_counts_follow_the_rates(tree):
    rates = tree.posterior["pair_rate"]
    expected = stats.poisson.logpmf(tree.observed_data["counts"], rates)
    np.testing.assert_allclose(tree.log_likelihood["counts"], expected, rtol=1e-4, atol=1e-5)
    assert tree.posterior_predictive["counts"].mean() == pytest.approx(float(rates.mean()), rel=0.05)


def test_a_users_total_is_over_all_the_items(tree, shop_fit):
    total = shop_fit.recommend("c1", n=1000, include_seen=True)["score"].sum()
    assert tree.posterior["user_total"].sel(user="c1").mean() == pytest.approx(total, rel=0.03)


def test_the_prior_has_the_fits_settings(tree, shop_fit):
    mean_user_rate = shop_fit.training.settings["mean_user_rate"]
    assert tree.prior["user_rate"].mean() == pytest.approx(mean_user_rate, rel=0.05)


def test_the_optimization_holds_the_elbo(tree, shop_fit):
    np.testing.assert_array_equal(tree.optimization["elbo"][0].dropna("step"), shop_fit.elbo[0])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_reads_the_tree(tree):
    import arviz_plots  # these are slow to import, so collecting the tests does not
    import arviz_stats

    summary = arviz_stats.summary(tree, var_names="user_total", kind="stats", round_to=3)
    mean_total = float(tree.posterior["user_total"].sel(user="c1").mean())
    assert summary.loc["user_total[c1]", "mean"] == pytest.approx(mean_total, abs=0.01)

    in_sample = tree.log_likelihood["counts"].sum(["user", "item"]).mean()
    assert arviz_stats.loo(tree).elpd < in_sample
    assert len(arviz_stats.compare({"one": tree, "same": tree})) == 2

    matplotlib.use("agg")
    figure = arviz_plots.plot_ppc_tstat(tree, backend="matplotlib").viz["figure"].item()
    assert figure.axes


def test_too_large_an_export_is_refused(shop_fit):
    with pytest.raises(pr.InputError, match=r"400 users × 3\d\d items would take [\d.]+ GB"):
        shop_fit.to_arviz(shop_fit.users.ids, shop_fit.items.ids)


@pytest.mark.slow
def test_an_export_allocates_for_its_subset_alone():
    users = np.arange(200_000)
    data = pr.Interactions.from_sparse(sp.coo_array((np.ones(len(users)), (users, users % 30))))
    fit = pr.fit(pr.models.HPF(16), data, chains=1, steps=1)
    fit.to_arviz(range(20), draws=10, prior=False)  # the first call allocates for its imports
    tracemalloc.start()
    fit.to_arviz(range(20), draws=10, prior=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < fit.scorer.user_factors.nbytes / 2
