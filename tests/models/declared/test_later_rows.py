"""Side data inside a variant, through minibatches, new users, updates and files."""

import pickle
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.sparse as sp
import variants
from support import all_scores, count_compilations, example

import probrec as pr
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.testing import planted, planted_groups

AGES = pd.Series(np.linspace(1, 5, 14), range(14))
FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)))  # one more item than the data has


def regression(data):
    """A user's posterior has a closed form: a ridge regression that is centred on their age."""
    with numpyro.plate("user", data.n_users):
        prior = dist.Normal(data.user_arrays["age"][:, None], 0.5).expand([data.n_users, 2])
        theta = numpyro.sample("theta", prior.to_event(1))
        numpyro.sample(
            "ratings", pr.GaussianFactorization(theta, data.item_arrays["x"], 2.0), obs=data.counts
        )


def exact_scores(ratings, age):
    design = FEATURES.loc[list(ratings)].to_numpy()
    mean = np.linalg.solve(
        2 * design.T @ design + 4 * np.eye(2), 2 * design.T @ list(ratings.values()) + 4 * age
    )
    return FEATURES.to_numpy() @ mean


def rows_of(histories, **arrays):
    rows = [(user, *pair) for user, ratings in histories.items() for pair in ratings.items()]
    return pr.read(pd.DataFrame(rows, columns=["user", "item", "rating"])).with_arrays(**arrays)


def scores_in(lists, user):
    return lists[lists["user"] == user].sort_values("item")["score"]


@pytest.fixture(scope="module")
def fit(rated, tmp_path_factory):
    path = tmp_path_factory.mktemp("regression") / "model"
    data = rated.with_arrays(users={"age": AGES, "height": AGES}, items={"x": FEATURES})
    pr.fit(regression, data, steps=30).save(path)
    return pr.load(path, model=regression)


def test_an_array_that_the_model_does_not_read_is_noted(fit):
    assert fit.training.notes == ["the user array 'height' is unused"]


def test_new_users_get_their_exact_posterior_with_their_own_side_data(fit):
    histories = {"ann": {0: 4.0, 3: 0.0, 5: 2.5}, "bob": {1: 1.0}}
    rows = rows_of(histories, users={"age": {"ann": 9.0, "bob": -2.0}})
    lists = fit.recommend(history=rows, n=11, include_seen=True)
    np.testing.assert_allclose(scores_in(lists, "ann"), exact_scores(histories["ann"], 9.0)[:11], atol=2e-3)
    np.testing.assert_allclose(scores_in(lists, "bob"), exact_scores(histories["bob"], -2.0)[:11], atol=2e-3)

    with count_compilations() as compiled, pytest.warns(pr.UnusedWarning, match="1 users have no 'age'"):
        lists = fit.recommend(history={2: 5.0, 4: 1.0}, n=11, include_seen=True)
    assert compiled == []
    np.testing.assert_allclose(scores_in(lists, "new"), exact_scores({2: 5.0, 4: 1.0}, 3.0)[:11], atol=2e-3)
    assert len(pickle.loads(pickle.dumps(fit)).recommend(0)) > 0


def test_an_update_moves_only_the_changed_users(fit):
    ratings = {0: 4.0, 11: 1.0}
    updated = fit.update(rows_of({99: ratings}, users={"age": {99: 2.0}}), refit=False)
    scores = updated.scorer.scores(np.arange(15))
    np.testing.assert_allclose(scores[-1], exact_scores(ratings, 2.0), atol=2e-3)
    np.testing.assert_array_equal(updated.posterior["theta"].mean[:, :14], fit.posterior["theta"].mean)


@pytest.mark.slow
def test_a_refit_and_a_split_by_context_keep_the_arrays(fit, rated):
    refitted = fit.update(rows_of({99: {0: 4.0}}, users={"age": {99: 2.0}}), refit=True)
    np.testing.assert_allclose(
        refitted.scorer.scores(np.array([14]))[0], exact_scores({0: 4.0}, 2.0)[:11], atol=2e-3
    )

    frame = rated.to_frame().assign(place=lambda rows: np.where(rows["item"] % 2, "home", "work"))
    data = pr.read(frame, context="place", feedback="ratings").with_arrays({"age": AGES}, {"x": FEATURES})
    split = pr.fit(pr.models.ContextSplit(regression, "all", 0.0), data, steps=30)
    pairs = [(0, 1), (5, 3)]  # each item has one situation, so its part is the item itself
    at_home = split.predict(pairs, context={"place": "home"})["prediction"]
    np.testing.assert_allclose(at_home, fit.predict(pairs)["prediction"], atol=2e-3)


@pytest.mark.slow
def test_models_that_need_all_their_users_refuse_new_ones(small):
    rates = np.linspace(1, 2, 30, dtype=np.float32)[:, None]

    def with_rates(rates_of, data):
        variants.two_sites(dist.Gamma(1.0, rates_of(data)), dist.Gamma(1.0, 1.0))(data, k=2)

    for rates_of, cause in [
        (lambda data: rates, "fails for new users"),
        (lambda data: jnp.asarray(rates)[data.user_rows], "data.with_arrays"),
        (lambda data: 1 + data.counts.user_totals[:, None] / data.counts.user_totals.mean(), "as a whole"),
    ]:
        fit = pr.fit(partial(with_rates, rates_of), small, chains=1, steps=1)
        with pytest.raises(pr.InputError, match=cause):
            fit.recommend(history=[0, 1])


@pytest.mark.slow
def test_users_that_are_parameters_are_updated_by_a_refit(rated):
    def model(data):
        theta = numpyro.param("theta", jnp.zeros((data.n_users, 2)))
        likelihood = pr.GaussianFactorization(theta, data.item_arrays["x"], 2.0)
        numpyro.sample("ratings", likelihood, obs=data.counts)

    fit = pr.fit(model, rated.with_arrays(items={"x": FEATURES}), steps=2)
    assert "by a refit" in fit.update(rows_of({0: {0: 4.5, 1: 4.5}})).training.notes[-1]
    with pytest.raises(pr.InputError, match="'theta' has another shape"):
        fit.recommend(history={0: 4.5})


@cache
def social_fit():
    data, influence = example("social_pf").with_planted_friends(planted()[0], np.random.default_rng(0))
    return pr.fit(example("social_pf").social_pf, data, chains=2), data, influence


@pytest.mark.slow
def test_an_extra_rate_is_in_the_scores_intervals_and_export(tmp_path):
    fit, data, _ = social_fit()
    fit.save(tmp_path / "model")
    fit = pr.load(tmp_path / "model")
    friends = data.user_arrays["friends"].to_scipy()
    friends.data = fit.posterior["influence"].mean.mean(0)
    expected = (fit.posterior["theta"].mean @ fit.posterior["beta"].mean.mT).mean(0) + friends @ data.matrix
    np.testing.assert_allclose(all_scores(fit), expected, rtol=1e-3)

    best = fit.recommend(100, n=3, interval=0.9)
    drawn = fit.to_arviz(100, best["item"], draws=4000).posterior["pair_rate"][0, :, 0]
    np.testing.assert_allclose(drawn.mean("draw"), best["score"], rtol=0.1)
    np.testing.assert_allclose(drawn.std("draw"), best["std"], rtol=0.2)
    cautious = fit.recommend(100, candidates=best["item"], rank_by=0.05).set_index("item")["score"]
    np.testing.assert_allclose(cautious[best["item"]], best["lower"], atol=0.1 * best["score"].max())


@pytest.mark.slow
def test_a_new_user_follows_the_friend_whose_items_they_have():
    fit, data, _ = social_fit()
    of_friend = data.matrix[[3]].indices
    rows = pr.read(pd.DataFrame({"user": 500, "item": of_friend[:-2]}))
    linked = rows.with_arrays(links={"friends": pd.DataFrame([(500, 3), (500, 4)])})
    assert set(fit.recommend(history=linked, n=2)["item"]) == set(of_friend[-2:])
    assert set(fit.update(linked, refit=False).recommend(500, n=2)["item"]) == set(of_friend[-2:])


@pytest.mark.slow
def test_an_extra_rate_agrees_with_nuts():
    rng = np.random.default_rng(0)
    own = rng.poisson(rng.gamma(2, 0.5, (6, 1)) * rng.gamma(2, 0.5, 40))
    friends = sp.csr_array(np.eye(6, k=-3))
    counts = own + rng.poisson(1.5 * friends @ own)
    data = pr.Interactions.from_sparse(counts, feedback="counts").with_arrays(users={"friends": friends})

    def model(data):
        extra = data.sparse_rate("friends")
        influence = numpyro.sample("influence", dist.Gamma(1.0, 1.0).expand([extra.n_links]).to_event(1))
        beta = numpyro.sample("beta", dist.Gamma(2.0, 2.0).expand([data.n_items, 1]).to_event(2))
        theta = numpyro.sample("theta", dist.Gamma(2.0, 2.0).expand([data.n_users, 1]).to_event(2))
        likelihood = pr.PoissonFactorization(theta, beta, extra=extra.weighted(influence))
        numpyro.sample("counts", likelihood, obs=data.counts)

    sampled = pr.fit(model, data, method="nuts", chains=1)
    fitted = pr.fit(model, data, chains=1, steps=200)
    influences = [fit.posterior["influence"].mean.mean(0) for fit in (fitted, sampled)]
    np.testing.assert_allclose(*influences, atol=0.15)
    assert np.abs(all_scores(fitted) - all_scores(sampled)).sum() < 0.06 * all_scores(sampled).sum()


def by_period(data):
    """Nothing ties a user's periods together, so their scores follow the last alone."""
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", dist.Gamma(0.3, 1.0).expand([4]).to_event(1))
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", dist.Gamma(0.3, 1.0).expand([2, 4]).to_event(2))
        for period, counts in enumerate(data.periods(2)):
            numpyro.sample(f"counts_{period}", pr.PoissonFactorization(theta[:, period], beta), obs=counts)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [None, 50])
def test_the_last_period_gives_the_scores(batch_size):
    early = planted()[0].to_frame().assign(time=pd.Timestamp("2027-01-01"))
    next_group = "i" + ((early["item"].str[1:].astype(int) + 1) % 60).astype(str)
    late = early.assign(item=next_group, time=pd.Timestamp("2027-03-01"))
    fit = pr.fit(by_period, pr.read(pd.concat([early, late])), chains=2, batch_size=batch_size)
    assert planted_groups(fit.recommend("u1", 3)["item"]) == {2}
    assert fit.check(draws=2).loc["total count", "observed"] == len(late)

    rows = pd.concat([early, late]).query("user == 'u1'").assign(user="fresh")
    assert planted_groups(fit.recommend(history=rows, n=3)["item"]) == {2}
    assert planted_groups(fit.recommend(history=["i3", "i7", "i11"], n=3)["item"]) == {3}
    assert planted_groups(fit.update(rows, refit=False).recommend("fresh", 3)["item"]) == {2}


@pytest.mark.slow
def test_an_update_places_a_new_item_by_its_words():
    fit = pr.fit(example("ctpf").ctpf, planted()[0], chains=2)
    assert set(fit.training.updates.values()) == {"coordinate"}
    assert "topics" not in fit.structure.sides
    items = pd.DataFrame({"item": ["novel"], "text": ["green tea unheard"], "kind": ["green tea"]})
    updated = fit.update(pd.DataFrame({"user": ["u0"], "item": "i0", "value": 1}), items=items, refit=False)
    scores = updated.predict([(f"u{user}", "novel") for user in range(116)])["prediction"]
    assert scores.groupby(np.arange(116) % 4).mean().idxmax() == 1


def test_sides_follow_the_plates_and_not_the_sizes():
    square = pr.Interactions.from_sparse(sp.eye_array(5))
    sides = ModelAnalysis(pr.models.LDA(5), square).structure.sides
    assert sides == {"user_topics": "user", "counts.user_factors": "user", "counts.item_factors": "item"}
    sides = ModelAnalysis(pr.models.HPF(5), square).structure.sides
    assert (sides["item_rate"], sides["user_rate"]) == ("item", "user")
