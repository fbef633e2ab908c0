"""The item table."""

import pandas as pd
import pytest
from logs import file

import probrec as pr

LOG = pd.DataFrame({"user": ["a", "a", "b"], "sku": [1, 2, 3]})


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("sku,title\n1,red shoe\n2,\n9,茶\n", None),
        ("Products\n\nITEM; Name \n1.0;red shoe\n;\n2.0;\n9.0;茶\n", "name"),
        ("1::red::shoe\n2::::\n9::茶::\n", [1, 2]),
    ],
)
def test_titles_line_up_with_the_items(tmp_path, content, text):
    (tmp_path / "items").write_text(content, encoding="utf-8")
    data = pr.read(LOG, item="sku", items=tmp_path / "items", text=text)
    assert data.titles.to_dict() == {1: "red shoe", 2: "", 3: "", 9: "茶"}
    assert data.matrix.shape == (2, 4)
    assert (
        "1 items only in the item table, 1 items missing from the item table, 1 empty titles"
        in data.summary()
    )


def test_duplicate_rows_are_merged_and_counted():
    table = pd.DataFrame({"item": [1, 1, 1, 2, None], "text": ["tea", "tea", "green", None, "lost"]})
    data = pr.read(LOG, item="sku", items=table)
    assert data.titles.tolist() == ["tea green", "", ""]
    assert "2 duplicate item rows merged, 1 item rows with no id left out" in data.summary()


def test_bags_of_words_become_text():
    data = pr.read(LOG, item="sku").with_words([[2, 1], [0, 0]], words=["tea", "pot"], items=[3, 1])
    assert data.titles.tolist() == ["", "", "tea tea pot"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"item": [1], "label": ["x"]}, "text="),
        ({"code": [1], "text": ["x"]}, "No column 'sku'"),
        ({"item": [7], "text": ["x"]}, "none of the log's items"),
    ],
)
def test_a_bad_table_is_named(table, cause):
    with pytest.raises(pr.InputError, match=cause):
        pr.read(LOG, item="sku", items=pd.DataFrame(table))


def test_an_item_may_have_the_name_of_a_column():
    data = pr.read(b"user,item\na,price\n", items=b"item,title,price\nprice,Price tag,2\nitem,title,price\n")
    assert data.titles.to_dict() == {"price": "Price tag"}


@pytest.mark.parametrize(("key", "options"), [("id", {}), ("code", {"item_key": "code"})])
def test_the_key_of_an_item_table(user, key, options):
    items = file(f"Item list /  / {key},title / x,Red mug / y,NULL / Total,", "items.csv")
    fit = user.fit(file("user,sku / a,x"), item="sku", items=items, **options)
    assert fit.titles.to_dict() == {"x": "Red mug", "y": ""}
    with pytest.raises(pr.InputError, match="item_key="):
        user.fit("log.csv", item="sku", items=file("number,title / x,Red mug", "items.csv"))
