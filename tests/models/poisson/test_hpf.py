"""HPF's coordinate ascent, against a dense float64 reference and against its declaration."""

import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from numpyro.infer.util import log_density
from scipy import optimize, special, stats
from support import count_compilations

import probrec as pr
from probrec.inference.hpf_ascent import HPFAscent
from probrec.models import HPF
from probrec.serving.posterior import Gamma
from probrec.sparse.counts import dropout_scale

PRIORS = {
    "user_shape": 0.4,
    "item_shape": 0.7,
    "rate_shape": 2.0,
    "mean_user_rate": 1.5,
    "mean_item_rate": 0.8,
}
levels = pytest.mark.parametrize("hierarchical", [True, False])


def gammas(posterior):
    """The first chain, in float64."""
    return {
        site: Gamma(q.concentration[0].astype(float), q.rate[0].astype(float))
        for site, q in posterior.items()
    }


def expected_log(q):
    return special.digamma(q.concentration) - np.log(q.rate)


def expected_log_rates(q):
    """Users × items × factors."""
    return expected_log(q["user_factors"])[:, None] + expected_log(q["item_factors"])


def dense_sweep(counts, q, model):
    """The textbook updates, with φ for every user, item and factor."""
    q = dict(q)
    for side, other, other_axis in (("item", "user", 0), ("user", "item", 1)):
        prior_shape = getattr(model, f"{side}_shape")
        mean_rate = getattr(model, f"mean_{side}_rate")
        phi = special.softmax(expected_log_rates(q), axis=2)
        shape = prior_shape + (counts[..., None] * phi).sum(other_axis)
        row_rate = q[f"{side}_rate"].mean[:, None] if model.hierarchical else mean_rate
        q[f"{side}_factors"] = Gamma(shape, row_rate + q[f"{other}_factors"].mean.sum(0))
        if model.hierarchical:
            row_totals = q[f"{side}_factors"].mean.sum(1)
            rate_shape = model.rate_shape + model.factors * prior_shape
            q[f"{side}_rate"] = Gamma(rate_shape, model.rate_shape / mean_rate + row_totals)
    return q


@levels
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_sweep_equals_the_dense_reference(small, hierarchical, dropout):
    model = HPF(4, hierarchical, **PRIORS)
    engine = model.coordinate_ascent(small, dropout)
    state = engine.init(np.random.default_rng(0))
    mask = dropout_scale(*np.ogrid[:30, :40], dropout, np.uint32(state.mask_seed))
    expected = dense_sweep(small.matrix.toarray() * np.asarray(mask), gammas(engine.posterior(state)), model)
    state, _ = engine.advance(state, 1)
    for site, q in gammas(engine.posterior(state)).items():
        for name, array in q.parameters.items():
            wanted = np.broadcast_to(expected[site].parameters[name], array.shape)
            np.testing.assert_allclose(array, wanted, rtol=2e-5)


@levels
def test_the_elbo_never_falls(small, hierarchical):
    (elbo,) = pr.fit(HPF(4, hierarchical), small, chains=1, steps=150).elbo
    assert len(elbo) == 150
    assert elbo[-1] > elbo[0] + 1
    assert np.diff(elbo).min() > -1e-6 * abs(elbo[-1])  # float32 rounding


@levels
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_the_elbo_agrees_with_the_numpyro_model(small, hierarchical, dropout):
    model = HPF(4, hierarchical, **PRIORS)
    fit = pr.fit(model, small, chains=1, steps=5, dropout=dropout)
    q = gammas(fit.posterior)
    rng = np.random.default_rng(0)
    draws = {site: rng.gamma(x.concentration, 1 / x.rate, (2000, *x.shape)) for site, x in q.items()}
    counts = small.counts
    joint = jax.lax.map(lambda values: log_density(model, (small,), {}, values)[0], draws)
    entropy = sum(stats.gamma.entropy(x.concentration, scale=1 / x.rate).sum() for x in q.values())

    # The bound replaces E log Σ_k θβ by log Σ_k exp E log θβ.
    exact = np.log(draws["user_factors"] @ draws["item_factors"].mT)
    bound = special.logsumexp(expected_log_rates(q), axis=2)
    gap = (counts.to_scipy().toarray() * (exact - bound)).sum((1, 2))
    estimates = np.asarray(joint) + entropy - gap
    assert gap.mean() > 0
    assert fit.elbo[0][-1] == pytest.approx(estimates.mean(), abs=4 * stats.sem(estimates))


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_second_fit_of_the_same_shapes_compiles_nothing(small, dropout):
    pr.fit(HPF(4), small, chains=1, steps=5, dropout=dropout)
    doubled = pr.Interactions.from_sparse(2 * small.matrix)
    with count_compilations() as compiled:
        pr.fit(HPF(4, **PRIORS), doubled, chains=2, steps=15, dropout=dropout / 2, seed=1)
    assert compiled == []


def test_blocks_and_panels_change_nothing(monkeypatch):
    matrix = sp.csr_array(np.random.default_rng(0).poisson(2, (131, 150)))
    plain = pr.fit(HPF(3), pr.Interactions.from_sparse(matrix), chains=1, steps=2)
    monkeypatch.setattr("probrec.sparse.tiles._COLUMNS_PER_PANEL", 30)
    monkeypatch.setattr("probrec.sparse.compiler._ENTRIES_PER_BLOCK", 100)
    blocked = pr.fit(HPF(3), pr.Interactions.from_sparse(matrix), chains=1, steps=2)
    np.testing.assert_allclose(blocked.scorer.user_factors, plain.scorer.user_factors, rtol=1e-3)
    np.testing.assert_allclose(blocked.elbo, plain.elbo, rtol=1e-5)


def test_planted_factors_are_recovered():
    rng = np.random.default_rng(1)
    theta = rng.gamma(0.3, 1, (400, 5))
    beta = rng.gamma(0.3, 1, (300, 5))
    data = pr.Interactions.from_sparse(sp.csr_array(rng.poisson(theta @ beta.T)))
    posterior = pr.fit(HPF(5), data, chains=1).posterior
    for site, planted in (("user_factors", theta), ("item_factors", beta)):
        correlations = np.corrcoef(planted.T, posterior[site].mean[0].T)[:5, 5:]
        assert correlations[optimize.linear_sum_assignment(-correlations)].min() > 0.95


def test_a_held_out_diagonal_of_a_checkerboard_comes_first():
    board = (np.add.outer(np.arange(20), np.arange(20)) % 2 == 0) & ~np.eye(20, dtype=bool)
    lists = pr.fit(HPF(2), pr.Interactions.from_sparse(sp.csr_array(board))).recommend(n=1)
    assert lists["item"].tolist() == list(range(20))


@pytest.mark.slow
def test_a_seed_gives_the_same_result_in_a_new_process(shop_fit, tmp_path):
    script = (
        "import sys, probrec as pr; train = pr.split(pr.datasets.shop(400).binary())[0];"
        "pr.fit(pr.models.HPF(factors=8), train, chains=2).save(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "again"], check=True)
    again = pr.load(tmp_path / "again")
    np.testing.assert_array_equal(again.scorer.user_factors, shop_fit.scorer.user_factors)


def test_chains_differ_and_their_rates_are_averaged(shop_fit):
    theta = shop_fit.posterior["user_factors"].mean
    beta = shop_fit.posterior["item_factors"].mean
    assert not np.allclose(theta[0], theta[1])
    rates = (theta @ beta.swapaxes(1, 2)).mean(0)
    np.testing.assert_allclose(shop_fit.scorer.scores(np.arange(400)), rates, rtol=1e-5)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_predicted_totals_match_the_observed(shop, dropout):
    fit = pr.fit(HPF(8), shop[0], chains=1, dropout=dropout)
    assert fit.training.stopped_by == ["convergence"]
    assert fit.scorer.item_profiles().sum() == pytest.approx(shop[0].total, rel=0.03)


def test_validation_keeps_the_best_state(shop):
    train, held_out = shop
    fit = pr.fit(HPF(8), train, chains=1, validation=held_out)
    assert fit.training.stopped_by == ["validation"]
    best = len(fit.elbo[0])
    fits = [pr.fit(HPF(8), train, chains=1, steps=steps) for steps in range(5, best + 16, 5)]
    scores = [pr.evaluate(each, held_out, metrics="ndcg")["ndcg@10"] for each in [fit, *fits]]
    assert scores[0] == max(scores[1:])


@pytest.mark.parametrize("settings", [{}, {"user_shape": 1e-3, "item_shape": 1e-3}])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e9])
def test_more_factors_than_users_stay_finite(settings, scale):
    fit = pr.fit(HPF(15, **settings), pr.Interactions.from_sparse(scale * sp.eye_array(10)), chains=1)
    assert all(np.isfinite(marginal.mean).all() for marginal in fit.posterior.values())


def test_a_nan_names_the_step_and_the_parameter(small, monkeypatch):
    advance = HPFAscent.advance

    def poisoned(engine, state, steps):
        state, elbo = advance(engine, state, steps)
        items = state.items._replace(shape=state.items.shape * (np.nan if state.sweeps == 5 else 1))
        return state._replace(items=items), elbo

    monkeypatch.setattr(HPFAscent, "advance", poisoned)
    with pytest.raises(pr.NumericalError, match=r"step 5, .*the concentration of item_factors"):
        pr.fit(HPF(4), small)


def test_progress_goes_to_standard_error(small, capsys):
    pr.fit(HPF(4), small, chains=2, steps=3, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "chain 2/2" in err


@pytest.mark.parametrize(
    "options", [{"chains": 0}, {"steps": 1.5}, {"dropout": 1}, {"seed": -1}, {"method": "magic"}], ids=str
)
def test_bad_options_are_named(small, options):
    with pytest.raises(pr.InputError, match=next(iter(options))):
        pr.fit(HPF(), small, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("ml-100k", 0.41), ("ml-1m", 0.39), ("filmtrust", 0.57)])
def test_quality_with_no_settings(public, name, least):
    train, test = pr.split(public(name).binary())
    assert pr.evaluate(pr.fit(HPF(), train), test, metrics="ndcg")["ndcg@10"] >= least
