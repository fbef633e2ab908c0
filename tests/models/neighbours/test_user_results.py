"""New users and updates of the models that go by other users, against dense formulas in float64."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.models import GraphUser, GraphWalk, UserKNN
from probrec.serving.histories import Histories

RNG = np.random.default_rng(0)
TRAIN = (1 + 4 * RNG.random((14, 90))) * (RNG.random((14, 90)) < 0.6)
STRANGERS = (1 + 4 * RNG.random((4, 90))) * (RNG.random((4, 90)) < 0.6)
NEW = np.vstack([STRANGERS, TRAIN[:2]])  # the last two bring their own training rows
EVERYONE = np.arange(len(NEW))

each_rule = pytest.mark.parametrize("rule", ["tuned", "thesis"])


def folded_scorer(model, rows=NEW):
    """Every rating is a liking."""
    fit = pr.fit(model, pr.Interactions.from_sparse(TRAIN).as_ratings(like_threshold=1))
    return fit.result.fold_in(Histories.of(sp.csr_array(rows.astype(np.float32)))).scorer


def largest(similarities, count):
    return similarities * (similarities >= np.sort(similarities)[..., [-count]])


def path_sums(rule, length):
    """New users × training users for an even length, and × items for an odd one."""
    if rule == "thesis":
        sums = NEW @ TRAIN.T @ np.linalg.matrix_power(TRAIN @ TRAIN.T, length // 2 - 1)
        return sums @ TRAIN if length % 2 else sums
    first, edges = (rows / np.sqrt(np.outer(rows.sum(1), TRAIN.sum(0))) for rows in (NEW, TRAIN))
    further = sum(np.linalg.matrix_power(0.5 * edges @ edges.T, power) for power in range(length // 2))
    sums = first @ edges.T @ further
    return sums @ edges if length % 2 else sums


def test_lists_add_up_the_cosines_of_the_nearest_training_users():
    new, used = 1.0 * (NEW > 0), 1.0 * (TRAIN > 0)
    shared = new @ used.T
    cosines = shared / np.sqrt(np.outer(new.sum(1), used.sum(1))) * shared / (shared + 2)
    weights = largest(cosines, 3)
    is_untied = np.count_nonzero(weights, axis=1) == 3
    assert is_untied.sum() > 3
    found = folded_scorer(UserKNN(3, shrinkage=2.0)).scores(EVERYONE)
    np.testing.assert_allclose(found[is_untied], (weights @ used)[is_untied], rtol=1e-5)


def test_ratings_are_the_new_users_mean_plus_the_training_users_offsets():
    table = pd.DataFrame(np.vstack([NEW, TRAIN])).replace(0, np.nan)
    means = table.mean(axis=1).to_numpy()
    shared = 1.0 * (NEW > 0) @ (TRAIN > 0).T
    correlations = table.T.corr().to_numpy()[: len(NEW), len(NEW) :]
    similarities = correlations.clip(0) * shared / (shared + 25)
    weights = largest(similarities[:, None] * (TRAIN.T > 0), 3)  # new users × items × training users
    offsets = (weights * (TRAIN.T - means[len(NEW) :])).sum(2) / np.maximum(weights.sum(2), 1e-12)
    expected = (means[: len(NEW), None] + offsets).clip(TRAIN[TRAIN > 0].min(), TRAIN.max())
    found = folded_scorer(UserKNN(3)).predict(*np.indices(NEW.shape).reshape(2, -1))
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-4)


@each_rule
@pytest.mark.parametrize("length", [2, 6])
def test_a_new_users_neighbours_are_those_with_the_most_paths(rule, length):
    weights = largest(path_sums(rule, length), 2)
    if rule == "thesis":
        weights = 1.0 * (weights > 0)
    sums = weights @ TRAIN
    totals = weights @ (TRAIN > 0)
    means = sums / np.maximum(totals, 1e-30)
    own_means = NEW.sum(1, keepdims=True) / (NEW > 0).sum(1, keepdims=True)

    scorer = folded_scorer(GraphUser(length, rule=rule, neighbours=2))
    np.testing.assert_allclose(scorer.scores(EVERYONE), sums if rule == "tuned" else means, rtol=1e-4)
    ratings = scorer.predict(*np.indices(NEW.shape).reshape(2, -1))
    np.testing.assert_allclose(ratings, np.where(totals > 0, means, own_means).ravel(), rtol=1e-4)


@each_rule
@pytest.mark.parametrize("length", [3, 5])
def test_a_new_users_walk_goes_on_through_the_training_graph(rule, length):
    sums = path_sums(rule, length)
    found = folded_scorer(GraphWalk(length, rule=rule)).scores(EVERYONE)
    np.testing.assert_allclose(found, sums / sums.max(1, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize("model", [UserKNN(3), GraphUser(neighbours=3), GraphWalk()], ids=lambda m: m.name)
def test_ties_fall_alike_in_any_order_and_company(small, model):
    fit = pr.fit(model, small.binary())
    histories = {"a": [0, 3, 9], "b": [7], "c": [9, 5, 1]}  # nobody has used item 7
    together = fit.recommend(history=histories, n=40).groupby("user")["score"]
    for user, items in histories.items():
        alone = fit.recommend_one(history=items[::-1], n=40)
        np.testing.assert_allclose(alone.scores, together.get_group(user), rtol=1e-6)
    assert len(fit.recommend(history=[])) == 10


@pytest.mark.parametrize(
    "model", [UserKNN(), GraphUser(neighbours=3), GraphUser(4, rule="thesis", neighbours=3)]
)
def test_an_update_gives_the_changed_users_what_a_refit_does(model):
    fit = pr.fit(model, pr.Interactions.from_sparse(TRAIN, feedback="counts"))
    rows = pd.DataFrame({"user": [3, 3, 14, 14, 14], "item": [1, 90, 2, 5, 90], "value": 2.0})
    quick, refit = (fit.update(rows, refit=refit) for refit in (False, True))
    changed = np.array([3, 14])
    np.testing.assert_allclose(quick.scorer.scores(changed), refit.scorer.scores(changed), rtol=1e-5)
    np.testing.assert_allclose(
        quick.predict(rows)["prediction"], refit.predict(rows)["prediction"], rtol=1e-5
    )
    others = np.setdiff1d(np.arange(14), changed)
    untouched = np.setdiff1d(np.arange(90), rows["item"])
    np.testing.assert_allclose(
        quick.scorer.scores(others)[:, untouched], fit.scorer.scores(others)[:, untouched], rtol=1e-5
    )


def test_what_needs_the_low_ratings_is_refused(rated):
    assert pr.fit(UserKNN(), rated).abilities == pr.fit(GraphUser(), rated).abilities == ("new users",)
    assert pr.fit(UserKNN(similarity="pearson"), rated).abilities == ()
