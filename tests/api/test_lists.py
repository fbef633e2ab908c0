"""Lists, their filters, and similar items."""

import numpy as np
import pandas as pd
import pytest

import probrec as pr


@pytest.fixture(scope="module")
def tiny():
    rows = {"user": ["1", "1", "1", "2", "2", "2"], "item": list("abcdea")}
    return pr.fit(pr.models.HPF(2), pr.read(pd.DataFrame(rows)), chains=1)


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


def test_one_list_as_arrays_is_that_of_a_batch(shop_fit):
    batch = shop_fit.recommend(["c1", "c2"], n=4).query("user == 'c2'")
    items, scores = shop_fit.recommend_one("c2", 4)
    assert type(items) is type(scores) is np.ndarray
    assert items.tolist() == batch["item"].tolist()
    np.testing.assert_allclose(scores, batch["score"], rtol=1e-5)
    pd.testing.assert_frame_equal(shop_fit.recommend("c2", 4), batch.reset_index(drop=True), rtol=1e-5)

    history = ["sku1", "sku9"]
    with_a_filter = shop_fit.recommend(history=history, exclude=[])
    assert shop_fit.recommend_one(history=history).items.tolist() == with_a_filter["item"].tolist()


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({}, "either a user or a history"),
        ({"user": "c1", "history": ["sku1"]}, "either a user or a history"),
        ({"user": ["c1", "c2"]}, "one user, not 2"),
        ({"user": "nobody"}, "Unknown user"),
        ({"history": {"a": ["sku1"]}}, "one history"),
        ({"user": "c1", "n": 0}, "n must be"),
    ],
)
def test_a_bad_request_for_one_list_is_named(shop_fit, asked, cause):
    with pytest.raises(pr.InputError, match=cause):
        shop_fit.recommend_one(**asked)
