import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.serving.ranking import top_lists
from probrec.serving.scorers import FactorScorer


@pytest.fixture(scope="module")
def tiny():
    rows = {"user": ["1", "1", "1", "2", "2", "2"], "item": list("abcdea")}
    return pr.fit(pr.models.HPF(2), pr.read(pd.DataFrame(rows)), chains=1)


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


def test_only_unseen_items_are_listed(tiny):
    lists = tiny.recommend("1", n=10)
    assert list(lists) == ["user", "item", "rank", "score"]
    assert (sorted(lists["item"]), lists["rank"].tolist()) == (["d", "e"], [1, 2])
    assert len(tiny.recommend("1", include_seen=True)) == 5
    assert tiny.recommend([]).empty
    assert tiny.recommend(candidates=[]).empty


def test_unknown_ids_are_named(tiny):
    with pytest.raises(pr.InputError, match=r"Unknown user id '3'\.$"):
        tiny.recommend(["1", "3"])
    with pytest.raises(pr.InputError, match=r"Unknown user id 1\. Did you mean '1'"):
        tiny.recommend([1])
    for ask in (
        lambda: tiny.predict([("1", "z")]),
        lambda: tiny.similar_items("z"),
        lambda: tiny.recommend(candidates=["z"]),
    ):
        with pytest.raises(pr.InputError, match="Unknown item id 'z'"):
            ask()
    with pytest.warns(pr.UnusedWarning, match="such as 'z'"):
        assert tiny.recommend(exclude={"1": ["z"]}).equals(tiny.recommend())


def test_excluded_items_make_room_for_others(shop_fit):
    full = shop_fit.recommend("c1", n=8)["item"].tolist()
    for exclude in (full[:3], {"c1": full[:3], "c2": full[3:]}):
        assert shop_fit.recommend("c1", n=5, exclude=exclude)["item"].tolist() == full[3:]
    assert shop_fit.recommend("c1", n=8, exclude={})["item"].tolist() == full


def test_candidates_keep_their_scores(shop_fit):
    full = shop_fit.recommend("c1", n=100)
    picked = full.iloc[[3, 40, 77]]
    lists = shop_fit.recommend("c1", candidates=set(picked["item"]))
    assert lists["item"].tolist() == picked["item"].tolist()
    np.testing.assert_array_equal(lists["score"], picked["score"])
    np.testing.assert_allclose(shop_fit.predict(picked)["prediction"], picked["score"], rtol=1e-5)


def test_chunks_change_nothing(shop_fit):
    everyone = shop_fit.recommend()
    for chunk_size in (1, 7):
        pd.testing.assert_frame_equal(shop_fit.recommend(chunk_size=chunk_size), everyone)
    assert len(next(shop_fit.recommend_in_chunks(chunk_size=7))) == 70


def aisle(skus):
    return (skus.str.removeprefix("sku").astype(int) - 1) // 48


def test_similar_items_and_factors_follow_the_aisles(shop_fit):
    similar = shop_fit.similar_items(shop_fit.items.ids[:50], n=3)
    assert (similar["item"] != similar["similar"]).all()
    assert (aisle(similar["item"]) == aisle(similar["similar"])).mean() > 0.85
    top = shop_fit.top_items(n=3)
    aisles = aisle(top["item"]).groupby([top["chain"], top["factor"]]).nunique()
    assert len(aisles) == 16
    assert (aisles == 1).mean() > 0.7


def test_popular_ranks_by_users(tiny):
    data = pr.read(pd.DataFrame({"user": [1, 2, 3, 4], "item": list("abbc"), "value": [9, 1, 1, 1]}))
    assert pr.fit(pr.models.Popular(), data).recommend(4)["item"].tolist() == ["b", "a"]
