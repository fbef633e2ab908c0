"""LDA, the Gaussian models and the neighbours, against dense float64 references and their declarations."""

from itertools import product
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import special

import probrec as pr
from probrec.inference import negatives
from probrec.inference.als import OVERSHOOT
from probrec.inference.engines import choose_engine, gaussian_engine
from probrec.models import BPR, EASE, LDA, MF, PLSA, WMF, Bias, ItemKNN, NegLDA, UserKNN
from probrec.sparse import pairs, similarity
from probrec.sparse.counts import dropout_scale
from probrec.testing import planted


@pytest.fixture(scope="module")
def rated():
    """Half stars from 0, so some ratings are a stored zero."""
    rng = np.random.default_rng(0)
    values = np.clip(np.round(4 + 2 * rng.normal(size=(14, 2)) @ rng.normal(size=(2, 11))) / 2, 0, 5)
    rows = np.nonzero(rng.random(values.shape) < 0.7)
    return pr.Interactions.from_sparse(sp.coo_array((values[rows], rows)), feedback="ratings")


def all_scores(fit):
    return (
        fit.predict(product(fit.users.ids, fit.items.ids))["prediction"]
        .to_numpy()
        .reshape(fit.observed.shape)
    )


def points(posterior):
    return {site: q.mean[0] for site, q in posterior.items()}


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("model", [LDA(3, 0.4, 0.2), PLSA(3)])
def test_a_topic_sweep_equals_the_dense_reference(small, model, dropout):
    data = pr.Interactions.from_sparse(small.matrix / 2)
    engine = choose_engine(model, data, "cavi", dropout)
    state = engine.init(np.random.default_rng(0))
    counts = data.matrix.toarray() * np.asarray(
        dropout_scale(*np.ogrid[:30, :40], dropout, np.uint32(state.salt))
    )
    users, items, log = (
        np.array(state.users, float),
        np.array(state.items, float),
        np.log if model.name == "plsa" else special.digamma,
    )

    def shared_out(items):
        return counts[..., None] * special.softmax(
            log(users)[:, None] + log(items) - log(items.sum(0)), axis=2
        )

    items = getattr(model, "eta", 1e-8) + shared_out(items).sum(0)
    after = engine.advance(state, 1)[0]
    np.testing.assert_allclose(after.items, items, rtol=1e-4)
    np.testing.assert_allclose(
        after.users, getattr(model, "alpha", 1e-8) + shared_out(items).sum(1), rtol=1e-4
    )


@pytest.mark.parametrize("model", [LDA(3), PLSA(3)])
def test_the_topic_elbo_rises_and_is_the_declared_one(small, model):
    (elbo,) = pr.fit(model, small, chains=1, steps=60).elbo
    assert np.diff(elbo).min() > -2e-3 < 1 < elbo[-1] - elbo[0]
    engines = (choose_engine(model, small, method, 0.0) for method in ("cavi", "svi"))
    ours, declared = (float(e.advance(e.init(np.random.default_rng(0)), 1)[1][0]) for e in engines)
    assert ours == pytest.approx(declared, abs=0.1)


def test_lda_by_svi_ranks_as_well(shop):
    found = pr.compare({m: (LDA(8), {"method": m}) for m in ("cavi", "svi")}, *shop, chains=1).table[
        "ndcg@10"
    ]
    assert found["svi"] == pytest.approx(found["cavi"], rel=0.04)


def test_neglda_is_lda_less_a_second_one(small):
    lda, none, some = (
        pr.fit(m, small, chains=1) for m in (LDA(3), NegLDA(3, weight=0), NegLDA(3, weight=2.0))
    )
    np.testing.assert_array_equal(all_scores(none), all_scores(lda))
    q = points(some.posterior)
    shares = q["user_topics"] @ q["topics"] - 2 * q["negative_user_topics"] @ q["negative_topics"]
    np.testing.assert_allclose(
        all_scores(some), np.maximum(small.matrix.sum(axis=1), 1)[:, None] * shares, atol=1e-4
    )
    assert some.to_arviz(draws=5, prior=False).posterior["negative_user_topics"].shape == (1, 5, 20, 3)
    with pytest.raises(pr.InputError, match="no posterior of its scores"):
        some.recommend(interval=0.9)


@pytest.mark.parametrize("sampler", ["random", "popular", "mf", "similarity"])
def test_negatives_are_unused_and_counted_in_any_blocks(shop, shop_fit, sampler, monkeypatch):
    monkeypatch.setattr(negatives, "_SCORES_A_BLOCK", 50_000)
    used, model = shop[0].matrix, NegLDA(sampler=sampler, similarity="cosine", negatives=9.0)
    found = negatives.negative_documents(model, used, lambda: shop_fit.scorer, np.random.default_rng(0))
    used, found = used.toarray() > 0, found.toarray() > 0
    assert not (used & found).any()
    np.testing.assert_array_equal(found.sum(1), np.minimum(9 * used.sum(1), (~used).sum(1) // 2))
    if sampler in ("mf", "similarity"):
        unit = used / np.sqrt(np.maximum(used.sum(0), 1))
        liking = all_scores(shop_fit) if sampler == "mf" else used @ (unit.T @ unit)
        assert (np.where(found, liking, -1).max(1) <= np.where(found | used, 99, liking).min(1) + 1e-5).all()
    else:
        assert (np.corrcoef(found.sum(0), used.sum(0))[0, 1] > 0.5) == (sampler == "popular")


def test_wmf_solves_each_rows_ridge_regression(small):
    model = WMF(3, 0.5, 2.0, solver_steps=6)
    engine, counts = gaussian_engine(model, small), small.matrix.toarray()
    state = engine.advance(engine.init(np.random.default_rng(0)), 2)[0]
    before = points(engine.posterior(state))
    state, (log_joint,) = engine.advance(state, 1)
    theta, beta = (before[f"{side}_factors"].astype(float) for side in ("user", "item"))
    dense = -((1 + 2 * counts) * ((counts > 0) - theta @ beta.T) ** 2).sum() / 2
    dense += sum((np.log(0.5 / (2 * np.pi)) / 2 - 0.25 * x**2).sum() for x in (theta, beta))
    assert [log_joint, float(log_density(model, (small,), {}, before)[0])] == pytest.approx(
        [dense] * 2, rel=1e-5
    )
    solved = [
        np.linalg.solve(beta.T * (1 + 2 * row) @ beta + 0.5 * np.eye(3), beta.T * (1 + 2 * row) @ (row > 0))
        for row in counts
    ]
    np.testing.assert_allclose(
        points(engine.posterior(state))["user_factors"], theta + OVERSHOOT * (solved - theta), atol=1e-4
    )


def test_bpr_draws_unused_items_evenly_and_has_the_dense_gradient(small):
    used = small.matrix.toarray() > 0
    unused = pairs.Unused.of(small.matrix)
    shares = (
        np.array(
            [np.bincount(row, minlength=40) for row in np.asarray(unused.draw(jax.random.key(0), 20_000))]
        )
        / 20_000
    )
    np.testing.assert_allclose(shares, ~used / (~used).sum(1, keepdims=True), rtol=0.2)

    rivals, factors = (
        unused.draw(jax.random.key(1), 4),
        [np.random.default_rng(n).normal(size=(n, 3)) for n in (30, 40)],
    )

    def dense(theta, beta):
        scores = theta @ beta.T
        return (
            used
            * jax.nn.log_sigmoid(scores[..., None] - scores[np.arange(30)[:, None], rivals][:, None]).mean(-1)
        ).sum()

    ours, reference = (
        jax.jit(jax.value_and_grad(f, (0, 1)))(*factors)
        for f in (lambda *x: pairs.preference_sum(small.counts, rivals, *x), dense)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, reference)


def test_bprs_trace_is_the_declared_log_density(shop):
    fit = pr.fit(BPR(4), shop[0], steps=30)
    declared = log_density(handlers.seed(BPR(4), 0), (shop[0],), {}, points(fit.posterior))[0]
    assert float(declared) == pytest.approx(fit.elbo[0][-1], abs=0.03 * len(shop[0]))


@pytest.mark.parametrize("model", [MF(2, False, True, 1.0, 2.0), MF(2, False, False, 1.0), Bias(2.0)])
def test_mf_finds_the_declared_models_mode(rated, model):
    fit = pr.fit(model, rated, steps=300)
    values = {site: x for site, x in points(fit.posterior).items() if site != "ratings.scale"}
    log_joint, slopes = jax.jit(jax.value_and_grad(lambda x: log_density(model, (rated,), {}, x)[0]))(values)
    assert float(log_joint) == pytest.approx(fit.elbo[0][-1], rel=1e-5)
    assert max(np.abs(x).max() for x in slopes.values()) < 2e-3


def test_a_tiny_concentration_keeps_the_loss_and_its_gradients_finite():
    data = pr.Interactions.from_sparse(sp.random_array((30, 1000), density=0.02, rng=0).ceil())
    model = LDA(3, alpha=1e-3, eta=1e-3)
    for method in ("cavi", "svi"):
        fit = pr.fit(model, data, method=method, chains=1, steps=20)
        assert np.isfinite([*fit.elbo[0], *fit.posterior["topics"].concentration.ravel()]).all()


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


@pytest.mark.parametrize("transposed", [False, True])
def test_ease_equals_the_textbook_formula(small, transposed, monkeypatch):
    monkeypatch.setattr(similarity.row_blocks, "__defaults__", (200,))
    used = (small.matrix.T if transposed else small.matrix).toarray() > 0
    inverse = np.linalg.inv(used.T.astype(float) @ used + 3 * np.eye(used.shape[1]))
    fit = pr.fit(EASE(3.0), pr.Interactions.from_sparse(sp.csr_array(used)))
    np.testing.assert_allclose(
        all_scores(fit), used @ (np.eye(used.shape[1]) - inverse / np.diag(inverse)), atol=1e-4
    )


def test_dense_work_that_cannot_fit_is_refused(small, monkeypatch):
    with pytest.raises(pr.InputError, match=r"needs about 8,000\.0 GB.*Use wmf or item-knn"):
        pr.fit(EASE(), pr.Interactions.from_sparse(sp.eye_array(10**6)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(pr.InputError, match="fewer factors"):
        pr.fit(MF(), small)


@pytest.mark.parametrize("model", [ItemKNN, UserKNN])
def test_neighbours_equal_plain_loops(rated, model):
    table = rated.to_frame().pivot(index="user", columns="item", values="value").astype(float)
    table = table.T if model is UserKNN else table
    known, means = table.notna().astype(float), table.mean()
    shared = known.T @ known
    closeness = (table.corr().fillna(0) * shared / (shared + 2)).clip(lower=0) * (1 - np.eye(len(shared)))
    expected, is_tied = np.zeros(table.shape), np.zeros(table.shape, bool)
    for row, column in np.ndindex(table.shape):
        weights = closeness[column][table.iloc[row].notna()].nlargest(4)
        is_tied[row, column], weights = (
            len(weights) > 3 and weights.iloc[2] - weights.iloc[3] < 1e-6,
            weights[:3],
        )
        expected[row, column] = means[column] + (weights * (table.iloc[row] - means)).sum() / max(
            weights.sum(), 1e-12
        )
    found = all_scores(pr.fit(model(3, shrinkage=2.0), rated))
    np.testing.assert_allclose(
        (found.T if model is UserKNN else found)[~is_tied], expected.clip(0, 5)[~is_tied], atol=1e-4
    )

    cosines = (shared / np.sqrt(np.outer(*[np.diag(shared)] * 2))).to_numpy() - np.eye(len(shared))
    found = all_scores(pr.fit(model(), rated.binary()))
    np.testing.assert_allclose(found.T if model is UserKNN else found, known @ cosines, atol=1e-4)


@pytest.mark.parametrize("model", [EASE(), WMF(4, 3.0), LDA(4), MF(4)])
def test_similar_items_are_of_one_group(model):
    assert {
        int(item[1:]) % 4
        for item in pr.fit(model, planted(model.predicts_ratings)[0]).similar_items("i1", 5)["similar"]
    } == {1}


@pytest.mark.parametrize("model", [Bias(), ItemKNN()])
def test_repeated_ratings_are_never_added(model):
    data = pr.read(pd.DataFrame({"user": list("aaabb"), "item": list("xxyxy"), "value": [4, 4, 4, 3, 4]}))
    fit = pr.fit(model, data if model.predicts_ratings else data.as_ratings())
    assert fit.observed.max() == 4
    assert pr.evaluate(fit, data, metrics="mae", include_seen=True)["mae"] < 1
    with pytest.raises(pr.InputError, match="every value is 1"):
        pr.fit(MF(), data.binary())


def test_options_that_do_not_apply_are_refused(small):
    for model, options in ((WMF(), {"method": "svi"}), (BPR(), {"dropout": 0.1}), (EASE(), {"chains": 2})):
        with pytest.raises(pr.InputError, match=model.name):
            pr.fit(model, small, **options)
    with pytest.raises(pr.InputError, match="expected counts"):
        pr.evaluate(pr.fit(EASE(), small), small, metrics="log_likelihood", include_seen=True)


@pytest.mark.parametrize(
    ("model", "metric", "peer"),
    [
        (pr.models.Popular(), "ndcg", 0.215),
        (EASE(500), "ndcg", 0.441),
        (WMF(32, 20, 1), "ndcg", 0.447),
        (Bias(), "rmse", 0.944),
        (ItemKNN(shrinkage=0), "rmse", 0.939),
    ],
)
def test_the_peers_figures_on_movielens(public, model, metric, peer):
    data = public("ml-100k")
    found = pr.compare([model], data.binary() if metric == "ndcg" else data, metrics=metric)
    assert found.scores["mean"].item() == pytest.approx(peer, abs=0.005)


def test_bayesian_mf_on_movielens(public):
    assert pr.compare([MF()], public("ml-1m"), metrics="rmse").scores["mean"].item() <= 0.845
