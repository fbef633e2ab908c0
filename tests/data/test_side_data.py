"""Arrays, labels, words and periods, as a model reads them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.data.arrays import merged_arrays
from probrec.data.requests import Request

LOG = b"""user,item,qty,date,name
ann,tea,1,2027-01-01,green tea
ann,jam,2,2027-01-02,red jam
bob,tea,1,2027-01-06,green tea
ann,tea,3,2027-01-07,green tea
cy,rye,1,2027-01-10,rye bread
"""


@pytest.fixture
def data():
    return pr.read(LOG, text="name")


@pytest.mark.parametrize(
    "prices",
    [
        {"rye": 3.0, "gone": 9.0, "tea": 1.0, "jam": 2.0},
        pd.Series([3.0, 2.0, 1.0], ["rye", "jam", "tea"]),
        pd.DataFrame({"price": [2.0, 3.0, 1.0]}, ["jam", "rye", "tea"]),
        [1.0, 2.0, 3.0],
    ],
    ids=["mapping", "series", "frame", "in order"],
)
def test_an_array_is_aligned_by_id_and_follows_a_split(data, prices):
    train, _ = pr.split(data.with_arrays(items={"price": prices}).binary(), 0.4)
    assert np.ravel(train.item_arrays["price"]).tolist() == [1, 2, 3]
    assert list(train.item_arrays) == ["price", "words"]


def test_links_and_pairs_are_aligned_on_both_axes(data):
    links = pd.DataFrame([("cy", "ann", 2.0), ("ann", "bob", 1.0), ("ann", "stranger", 1.0)])
    shown = pr.read(b"user,item\ncy,jam\nann,rye\n")
    arrays = data.with_arrays(users={"shown": shown}, links={"friends": links}).user_arrays
    assert arrays["friends"].to_scipy().toarray().tolist() == [[0, 1, 0], [0, 0, 0], [2, 0, 0]]
    assert arrays["shown"].to_scipy().toarray().tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_periods_are_equal_spans_of_time(data):
    periods = [period.to_scipy().toarray() for period in data.periods(3)]
    assert [period.sum() for period in periods] == [3, 1, 4]
    np.testing.assert_array_equal(sum(periods), data.matrix.toarray())
    latest = data.user_arrays["times"].to_scipy().toarray()
    np.testing.assert_allclose(latest, np.array([[6, 1, 0], [5, 0, 0], [0, 0, 9]]) / 9, atol=1e-6)


def test_words_and_features_have_a_row_for_each_item(data):
    table = pd.DataFrame({"item": ["rye", "jam", "tea"], "aisle": ["food", "food", "drink"]})
    arrays = data.with_items(table, features="aisle").item_arrays
    assert arrays["features"].to_scipy().toarray().tolist() == [[0], [1], [1]]
    assert arrays["words"].to_scipy().sum(axis=1).tolist() == [2, 2, 2]


def test_a_later_item_gets_the_typical_row_with_a_warning(data):
    larger = data.with_arrays(items={"price": [1.0, 2.0, 6.0], "code": [7, 4, 4]}).with_items(
        {"tea": "tea", "oat": "oats"}
    )
    with pytest.warns(pr.UnusedWarning, match="1 items have no"):
        assert [larger.item_arrays[name][-1] for name in ("price", "code")] == [3, 4]


def test_merged_arrays_keep_what_the_new_ones_do_not_mention(data):
    old = data.with_arrays(users={"age": [1.0, 2.0, 3.0]}, links={"friends": pd.DataFrame([("ann", "bob")])})
    later = pr.read(b"user,item\ndi,tea\nann,jam\n")
    new = later.with_arrays(users={"age": [4.0, 5.0]}, links={"friends": pd.DataFrame([("ann", "di")])})
    merged = merged_arrays(old.arrays, new.arrays)
    ages, friends = (merged[Request("user", name)] for name in ("age", "friends"))
    assert dict(zip(ages.owners.ids, ages.values, strict=True)) == {"ann": 5, "bob": 2, "cy": 3, "di": 4}
    assert friends.columns.ids[friends.values.indices].tolist() == ["bob", "di"]
    assert ages.changed_since(old.arrays[Request("user", "age")]).tolist() == ["ann", "di"]


def test_mistakes_are_named(data):
    for arrays, cause in [
        ({"price": [1.0, 2.0]}, "for 3 items"),
        ({"price": {"tea": 1.0}}, "lacks 2 items, such as 'jam'"),
        ({"price": [1.0, np.nan, 2.0]}, "blank or infinite"),
        ({"price": ["low", "high", "low"]}, "must hold numbers"),
        (np.ones(3), "Give each array a name"),
    ]:
        with pytest.raises(pr.InputError, match=cause):
            data.with_arrays(items=arrays)
    with pytest.raises(pr.InputError, match="Did you mean 'words'"):
        data.item_arrays["word"]
    with pytest.raises(pr.InputError, match="different times"):
        pr.read(b"user,item\nann,tea\n").periods(2)
    with pytest.raises(pr.InputError, match="linked to themselves"):
        data.with_arrays(users={"friends": sp.eye_array(3)}).sparse_rate("friends")
    with pytest.raises(pr.InputError, match="sparse users × users or users × items"):
        data.with_arrays(users={"age": [1, 2, 3]}).sparse_rate("age")
