"""`read`, from files, frames and matrices."""

import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import probrec as pr

ROWS = [("007", "a", 1.0), ("7", "b", 2.5), ("007", "b", 3.0)]
CLEAN = "user,item,value\n007,a,1\n7,b,2.5\n007,b,3\n"
BODY = CLEAN.partition("\n")[2]


def rows(data):
    return list(data.to_frame()[["user", "item", "value"]].itertuples(index=False, name=None))


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pr.read(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(
            text.replace(",", separator)
            for text in (CLEAN, BODY)
            for separator in ("\t", "::", ";", "|", " ")
        ),
        BODY,
        "Orders, March 2026\n\n" + CLEAN,
        "Orders\n\n" + BODY,
        "Orders,,\n,,\n" + CLEAN + ",,\n  \n\n",
        "sep=;\n" + CLEAN.replace(",", ";").replace("2.5", "2,5"),
        " User ID ,ITEM,Value\n" + BODY.replace(",", ", "),
        '"user","item","value"\n"007","a","1"\n"7","b","2.5"\n"007","b","3"',
        'note,value,item,user\n"x,\ny",1,a,007\n,2.5,b,7\n,3,b,007\n',
        CLEAN.replace("\n7,", "\nuser,item,value\n7,"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_files_as_people_save_them(read, content):
    assert rows(read(content)) == ROWS


def test_compressed_and_parquet_files(read, tmp_path):
    assert rows(read(gzip.compress(CLEAN.encode()), "log.csv.gz")) == ROWS
    pd.DataFrame(ROWS, columns=["user", "item", "value"]).to_parquet(tmp_path / "log.parquet")
    assert rows(pr.read(tmp_path / "log.parquet")) == ROWS


def test_polars():
    polars = pytest.importorskip("polars")
    assert rows(pr.read(polars.DataFrame(ROWS, schema=["user", "item", "value"], orient="row"))) == ROWS
    long_ids = polars.DataFrame({"user": [2**60, 2**60 + 1, None], "item": [1, 1, 2]})
    assert pr.read(long_ids, missing="drop").users.ids.tolist() == [2**60, 2**60 + 1]


def test_named_columns_leave_the_frame_unchanged():
    frame = pd.DataFrame(ROWS, columns=["cust", "sku", "qty"], index=[9, 9, 2])
    before = frame.copy()
    with pytest.raises(pr.InputError, match=r"No column 'user'; the columns are 'cust', 'sku', 'qty'"):
        pr.read(frame)
    assert rows(pr.read(frame, user="cust", item="sku", value="qty")) == ROWS
    pd.testing.assert_frame_equal(frame, before)


def test_columns_by_position(read):
    assert rows(read("x,a,007,1\nx,b,7,2.5\nx,b,007,3\n", user=2, item=1, value=3)) == ROWS
    assert rows(read("1,2,1700000000\n", time=2)) == [("1", "2", 1.0)]


def test_whole_numbers_saved_as_floats_stay_ids(read):
    assert read("user,item\n17850.0,1.0\n13.0,1.5\n").to_frame()["user"].tolist() == ["17850", "13"]
    assert pr.read(pd.DataFrame({"user": [17850.0], "item": ["a"]})).users.ids.tolist() == [17850]


def test_repeated_pairs(read):
    counts = read("user,item,value\nu,a,1\nu,a,2\n")
    assert counts.matrix.toarray() == [[3]]
    assert "1 repeated pairs merged" in counts.summary()
    assert read("user,item,rating\nu,a,1\nu,a,2\n", value="rating").matrix.toarray() == [[2]]
    assert rows(counts.binary()) == [("u", "a", 1.0)]


def test_a_count_of_zero_is_no_interaction(read):
    data = read("user,item,value\nu,a,0\nu,b,2\n")
    assert data.matrix.nnz == 1
    assert rows(data.binary()) == [("u", "b", 1.0)]


def test_thousands_marks(read):
    german = "user;item;value\nu;a;1.250\nu;b;2,5\nu;c;1 000 000\n"
    with pytest.raises(pr.InputError, match=r"Row 1 .*decimal="):
        read(german)
    assert read(german, decimal=",").values.tolist() == [1250, 2.5, 1e6]
    assert read("user;item;value\nu;a;1,250.5\nu;b;1.125\n", decimal=".").values.tolist() == [1250.5, 1.125]
    assert read("user,item,value\nu,a,1.000\nu,b,2.500\n").values.tolist() == [1, 2.5]


def test_returns(read):
    text = "user,item,value\nu,a,2\nu,a,3\nu,a,-4\nu,b,1\nu,b,-1\nv,a,-1\nv,b,1\n"
    assert rows(read(text, returns="net")) == [("u", "a", 1.0), ("v", "b", 1.0)]
    dropped = read(text, returns="drop")
    assert dropped.total == 7
    assert "3 returns dropped" in dropped.summary()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("user,item,value\n", "no rows"),
        ("user,item,value", "no rows"),
        ("cust,sku\nu,a\n", "No column 'user'.*'cust', 'sku'"),
        ("user,sku\nu,a\n", "No column 'item'"),
        ("user,item,USER ID,user\nu,a,v,w\n", "More than one column"),
        (CLEAN + "u,c,NaN\n", "Row 4 .*NaN.*missing='drop'"),
        (CLEAN + "u,c,inf\n", "Row 4 .*infinite"),
        (CLEAN + "u,c,\n", "Row 4 .*blank"),
        (CLEAN + "u,,1\n", "Row 4 .*blank id"),
        (CLEAN + "1.23457E+11,c,1\n", "Row 4 .*spreadsheet has rounded"),
        (CLEAN + "u,c,two\n", "Row 4 .*'two'.*not a number"),
        (CLEAN + 'u,c,"1,234"\n', "Row 4 .*thousands"),
        (CLEAN + "u,c,1e30\n", "Row 4 .*limit"),
        (CLEAN + "u,c\n", "'u,c' has 2 fields"),
        (BODY + "7,8,9,1\n", "'7,8,9,1' has 4 fields"),
        ('user,item\nu,"a\nv,b\nw,c\n', "quote"),
        ("1,2,1700000000\n", "looks like times"),
        ("user,item\n田中,緑茶\n佐藤,湯のみ\n".encode("shift_jis"), "encoding="),
        (b"PAR1 and no more", "damaged"),
    ],
)
def test_bad_files_name_the_cause(read, content, cause):
    with pytest.raises(pr.InputError, match=cause) as caught:
        read(content)
    assert "log.csv" in str(caught.value)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_bad_values_in_frames_and_matrices(value):
    with pytest.raises(pr.InputError, match="Row 2"):
        pr.read(pd.DataFrame({"user": [1, 2], "item": [1, 1], "value": [1, value]}), returns="error")
    with pytest.raises(pr.InputError, match="User 1, item 0"):
        pr.Interactions.from_sparse(sp.csr_array([[1.0], [value]]))


def test_from_sparse_keeps_empty_rows_and_takes_ids():
    data = pr.Interactions.from_sparse(sp.csc_matrix([[0, 0], [0, 2]]), users=["u", "v"], items=[5, 6])
    assert (data.n_users, rows(data)) == (2, [("v", 6, 2.0)])
    with pytest.raises(pr.InputError, match="'u' appears twice"):
        pr.Interactions.from_sparse(sp.eye_array(2), users=["u", "u"])


@pytest.mark.parametrize("option", ["user", "item", "value", "time", "context", "missing"])
def test_a_matrix_takes_no_options_of_tables(option):
    with pytest.raises(pr.InputError, match=f"takes no {option}="):
        pr.read(sp.eye_array(2), **{option: "drop"})


@pytest.mark.parametrize("role", ["user", "item"])
def test_the_ids_cannot_be_left_out(role):
    for source in (CLEAN.encode(), BODY.encode(), pd.DataFrame(ROWS, columns=["user", "item", "value"])):
        with pytest.raises(pr.InputError, match="No column ''"):
            pr.read(source, **{role: ""})


def test_long_ids_stay_apart_or_are_refused():
    ids = [2**53, 2**53 + 1]
    users = pd.Categorical.from_codes([0, 1, -1], ids)
    assert pr.read(pd.DataFrame({"user": users, "item": 1})).users.ids.tolist() == ids
    with pytest.raises(pr.InputError, match=r"Row 1 .*rounded"):
        pr.read(pd.DataFrame({"user": [*ids, np.nan], "item": 1}))
