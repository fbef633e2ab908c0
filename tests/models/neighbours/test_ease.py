"""EASE, against the textbook formula."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import all_scores

import probrec as pr
from probrec.models import EASE
from probrec.serving.histories import Histories
from probrec.sparse.blocks import row_blocks

REGULARIZATION = 3.0


@pytest.fixture(params=["dual", "primal"])
def used(request, small):
    """With fewer users than items, and then with more. Each has an item that nobody has used."""
    used = small.matrix.toarray() > 0
    return used if request.param == "dual" else used.T


@pytest.fixture
def fit(used, monkeypatch):
    monkeypatch.setattr(row_blocks, "__defaults__", (200,))  # so that there are several blocks
    return pr.fit(EASE(REGULARIZATION), pr.Interactions.from_sparse(sp.csr_array(used)))


@pytest.fixture
def weights(used):
    identity = np.eye(used.shape[1])
    inverse = np.linalg.inv(used.T.astype(float) @ used + REGULARIZATION * identity)
    return identity - inverse / np.diag(inverse)


def test_scores_equal_the_textbook_formula(used, fit, weights):
    np.testing.assert_allclose(all_scores(fit), used @ weights, atol=1e-4)


def test_new_users_get_the_same_weights(fit, weights):
    counts = np.random.default_rng(0).poisson(0.5, (6, len(weights))).astype(np.float32)
    folded = fit.fitted.result.fold_in(Histories.of(sp.csr_array(counts)))
    np.testing.assert_allclose(folded.scorer.scores(np.arange(6)), (counts > 0) @ weights, atol=1e-4)


def test_an_explanation_gives_the_weights_of_the_users_items(used, fit, weights):
    parts = fit.explain(2, 5).items.dropna(subset="item").sort_values("item")
    np.testing.assert_allclose(parts["contribution"], weights[used[2], 5], atol=1e-4)


def test_dense_work_that_cannot_fit_is_refused():
    with pytest.raises(pr.InputError, match=r"needs about 8,000\.0 GB.*Use wmf or item-knn"):
        pr.fit(EASE(), pr.Interactions.from_sparse(sp.eye_array(10**6)))
