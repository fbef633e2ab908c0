"""negLDA's samplers."""

import numpy as np
import pytest
from support import all_scores

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.models.topics import negatives, picking
from probrec.models.topics.negatives import Sampler, negative_documents


def picked_by(name, data):
    sampler = Sampler(name, similarity="cosine", negatives_per_item=9.0)
    return negative_documents(sampler, data, FitOptions()).matrix.toarray() > 0


@pytest.mark.parametrize("sampler", ["random", "popular", "mf", "similarity"])
def test_negatives_are_unused_and_counted_in_any_blocks(shop, shop_fit, sampler, monkeypatch):
    monkeypatch.setattr(picking, "_SCORES_PER_BLOCK", 50_000)
    monkeypatch.setattr(negatives, "_fit_factorization", lambda data, options: shop_fit.scorer)
    used = shop[0].matrix.toarray() > 0
    picked = picked_by(sampler, shop[0])
    assert not (used & picked).any()
    np.testing.assert_array_equal(picked.sum(1), np.minimum(9 * used.sum(1), (~used).sum(1) // 2))

    if sampler in ("random", "popular"):
        follows_popularity = np.corrcoef(picked.sum(0), used.sum(0))[0, 1] > 0.5
        assert follows_popularity == (sampler == "popular")
        return
    unit = used / np.sqrt(np.maximum(used.sum(0), 1))
    scores = all_scores(shop_fit) if sampler == "mf" else used @ (unit.T @ unit)
    highest_picked = np.where(picked, scores, -1).max(1)
    lowest_left = np.where(picked | used, 99, scores).min(1)
    assert (highest_picked <= lowest_left + 1e-5).all()


def test_low_picks_the_ratings_below_their_users_mean(rated):
    pairs = rated.matrix.tocoo()
    ratings = np.full(pairs.shape, np.nan)
    ratings[pairs.coords] = pairs.data
    np.testing.assert_array_equal(picked_by("low", rated), ratings < np.nanmean(ratings, 1, keepdims=True))
    assert rated.matrix.nnz == pairs.nnz


def test_a_sampler_that_finds_nothing_says_so(small):
    with pytest.raises(pr.InputError, match="'low' finds no negative items"):
        picked_by("low", small.binary())
