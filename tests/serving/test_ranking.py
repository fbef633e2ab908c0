"""Top-N on the host and on the device, against a full sort."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import count_compilations

from probrec.serving.ranking import top_lists
from probrec.serving.scorers import FactorScorer


@pytest.mark.parametrize(("n_items", "n"), [(50, 10), (1500, 3), (1536, 10), (1500, 2000)])
@pytest.mark.parametrize("chunk_size", [None, 150])
@pytest.mark.parametrize("most_in_numpy", [0, 10**9])
def test_lists_equal_a_full_sort(n_items, n, chunk_size, most_in_numpy, monkeypatch):
    monkeypatch.setattr("probrec.serving.ranking._MAX_SCORES_ON_HOST", most_in_numpy)
    rng = np.random.default_rng(0)
    # Small integers of both signs give exact scores and many ties.
    scorer = FactorScorer(*(rng.integers(-4, 5, (size, 3)).astype(np.float32) for size in (300, n_items)))
    hidden, allowed = rng.random((300, n_items)) < rng.random((300, 1)) ** 0.1, rng.random(n_items) < 0.8
    users = rng.integers(300, size=333)
    chunks = list(top_lists(scorer, users, n, sp.csr_array(hidden), allowed, chunk_size))
    scores = np.where(hidden | ~allowed, -np.inf, scorer.user_factors @ scorer.item_factors.T)[users]
    order = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    expected = np.where(np.take_along_axis(scores, order, 1) > -np.inf, order, -1)
    np.testing.assert_array_equal(np.concatenate([chunk.items for chunk in chunks]), expected)


def test_a_quantile_ranks_alike_on_the_host_and_on_the_device(shop_fit, monkeypatch):
    on_host = shop_fit.recommend(rank_by=0.9, n=1)
    monkeypatch.setattr("probrec.serving.ranking._MAX_SCORES_ON_HOST", 0)
    np.testing.assert_allclose(shop_fit.recommend(rank_by=0.9, n=1)["score"], on_host["score"], rtol=1e-4)


def test_chunks_of_one_request_share_a_compilation(shop_fit, monkeypatch):
    monkeypatch.setattr("probrec.serving.ranking._MAX_SCORES_ON_HOST", 0)
    with count_compilations() as compiled:
        chunks = list(shop_fit.recommend_in_chunks(n=7, chunk_size=90))
    assert len(chunks) == 5
    assert len(compiled) == 1
