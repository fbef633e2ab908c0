from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.models import GraphItem, GraphUser, GraphWalk
from probrec.sparse.paths import Paths

EDGES = np.random.default_rng(3).random((4, 5)) * (np.random.default_rng(4).random((4, 5)) < 0.6)


def enumerated(edges, length):
    sizes = [edges.shape[step % 2] for step in range(length + 1)]
    sums = np.zeros((sizes[0], sizes[-1]))
    for path in product(*map(range, sizes)):
        steps = [(edges.T if n % 2 else edges)[path[n], path[n + 1]] for n in range(length)]
        sums[path[0], path[-1]] += np.prod(steps)
    return sums


@pytest.mark.parametrize("length", [2, 3, 4, 5])
@pytest.mark.parametrize("damping", [None, 0.3])
def test_path_sums_equal_an_enumeration(length, damping):
    lengths = range(2 + length % 2, length + 1, 2) if damping else [length]
    expected = sum((damping or 1) ** n * enumerated(EDGES, one) for n, one in enumerate(lengths))
    found = Paths(sp.csr_array(EDGES)).sums(np.array([2, 0]), length, damping)
    np.testing.assert_allclose(sp.csr_array(found).toarray(), expected[[2, 0]])


@pytest.mark.parametrize(("model", "length"), [(GraphUser, 6), (GraphItem, 8), (GraphWalk, 7)])
def test_the_thesis_rule_ends_on_a_disconnected_graph(model, length):
    chain = np.eye(4, 5) + np.eye(4, 5, 1)
    fit = pr.fit(
        model(rule="thesis"), pr.Interactions.from_sparse(sp.block_diag([sp.coo_array(chain), [[2.0]]]))
    )
    assert fit.training.settings["length"] == length
    assert (fit.recommend(4)["score"] == 0).all()


@pytest.mark.parametrize("model", [GraphUser, GraphItem])
@pytest.mark.parametrize("rule", ["tuned", "thesis"])
def test_scores_equal_dense_formulas(model, rule):
    rng = np.random.default_rng(0)
    ratings = (1 + 4 * rng.random((12, 9))) * (rng.random((12, 9)) < 0.6)
    data = pr.Interactions.from_sparse(ratings).as_ratings(like_threshold=1)
    fit = pr.fit(model(4, rule=rule, neighbours=3), data)
    rows = ratings if model is GraphUser else ratings.T
    edges = rows / np.sqrt(np.outer(rows.sum(1), rows.sum(0))) if rule == "tuned" else rows
    paths = edges @ edges.T
    paths = paths + 0.5 * paths @ paths if rule == "tuned" else paths @ paths * (1 - np.eye(len(paths)))
    kept = paths >= np.sort(paths)[:, [-3]]
    weights = kept * (paths if rule == "tuned" else 1)
    sums, totals = (x if model is GraphUser else x.T for x in (weights @ rows, weights @ (rows > 0)))
    means = sums / np.maximum(totals, 1e-30)
    np.testing.assert_allclose(
        fit.scorer.scores(np.arange(12)), sums if rule == "tuned" else means, rtol=1e-4
    )
    np.testing.assert_allclose(fit.scorer.predict(*totals.nonzero()), means[totals > 0], rtol=1e-4)
