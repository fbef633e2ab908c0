"""The graph models, against dense powers of the graph."""

import numpy as np
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.models import GraphItem, GraphUser, GraphWalk
from probrec.serving.histories import Histories

each_rule = pytest.mark.parametrize("rule", ["tuned", "thesis"])


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    return (1 + 4 * rng.random((12, 9))) * (rng.random((12, 9)) < 0.6)


def fitted(model, rule, ratings):
    """With paths of up to 4 edges, and 3 neighbours. Every rating is a liking."""
    data = pr.Interactions.from_sparse(ratings).as_ratings(like_threshold=1)
    return pr.fit(model(4, rule=rule, neighbours=3), data)


def neighbour_weights(rows, rule):
    """Rows × their neighbours, for the settings of `fitted`."""
    if rule == "tuned":
        edges = rows / np.sqrt(np.outer(rows.sum(1), rows.sum(0)))
        two_edges = edges @ edges.T
        paths = two_edges + 0.5 * two_edges @ two_edges
    else:
        two_edges = rows @ rows.T
        paths = two_edges @ two_edges * (1 - np.eye(len(rows)))
    is_nearest = paths >= np.sort(paths)[:, [-3]]
    return is_nearest * (paths if rule == "tuned" else 1.0)


@pytest.mark.parametrize(("model", "length"), [(GraphUser, 6), (GraphItem, 8), (GraphWalk, 7)])
def test_the_thesis_rule_ends_on_a_disconnected_graph(model, length):
    chain = sp.coo_array(np.eye(4, 5) + np.eye(4, 5, 1))
    fit = pr.fit(model(rule="thesis"), pr.Interactions.from_sparse(sp.block_diag([chain, [[2.0]]])))
    assert fit.training.settings["length"] == length
    assert (fit.recommend(4)["score"] == 0).all()


@each_rule
@pytest.mark.parametrize("model", [GraphUser, GraphItem])
def test_scores_equal_dense_formulas(ratings, model, rule):
    if model is GraphUser:
        weights = neighbour_weights(ratings, rule)
        sums = weights @ ratings
        totals = weights @ (ratings > 0)
    else:
        weights = neighbour_weights(ratings.T, rule)
        sums = ratings @ weights.T
        totals = (ratings > 0) @ weights.T
    means = sums / np.maximum(totals, 1e-30)

    scorer = fitted(model, rule, ratings).scorer
    np.testing.assert_allclose(scorer.scores(np.arange(12)), sums if rule == "tuned" else means, rtol=1e-4)
    np.testing.assert_allclose(scorer.predict(*totals.nonzero()), means[totals > 0], rtol=1e-4)


@each_rule
def test_new_users_get_the_items_weights(ratings, rule):
    weights = neighbour_weights(ratings.T, rule)
    new_ratings = ratings[:5, ::-1].astype(np.float32)
    expected = new_ratings @ weights.T
    if rule == "thesis":
        expected /= np.maximum((new_ratings > 0) @ weights.T, 1e-30)
    folded = fitted(GraphItem, rule, ratings).fitted.result.fold_in(Histories.of(sp.csr_array(new_ratings)))
    np.testing.assert_allclose(folded.scorer.scores(np.arange(5)), expected, rtol=1e-4)


def test_a_sum_is_explained_and_a_mean_is_not(ratings):
    expected = ratings[2] * neighbour_weights(ratings.T, "tuned")[5]
    parts = fitted(GraphItem, "tuned", ratings).explain(2, 5).items.dropna(subset="item").sort_values("item")
    assert expected.any()
    np.testing.assert_allclose(parts["contribution"], expected[ratings[2] > 0], rtol=1e-4)
    with pytest.raises(pr.InputError, match="no sum over factors or past items"):
        fitted(GraphItem, "thesis", ratings).explain(2, 5)
