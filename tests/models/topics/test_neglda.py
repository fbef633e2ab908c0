"""negLDA and its negative documents."""

import numpy as np
import pytest
from support import all_scores, points

import probrec as pr
from probrec.models import LDA, NegLDA
from probrec.models.topics import negatives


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
