"""Values, ids, files and times as people really save them, in Python and on the command line."""

import gzip
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import file, pairs

import probrec as pr

BOM = "\ufeff"
CLEAN = {"a x": 1, "b y": 2}
FRAME = pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "value": [1, 2]})


@pytest.mark.parametrize(
    ("content", "options", "expected", "said"),
    [
        (
            "user,item,rating,time / a,x,1,2024-06-01 / a,x,5,2020-01-01 / b,x,5,2020-01-01",
            {},
            {"a x": 1, "b x": 5},
            "",
        ),
        *(
            (
                f"user,item,{name} / a,x,9 / a,x,8 / b,x,2",
                {},
                {"a x": 8, "b x": 2},
                f"ratings from column '{name}'",
            )
            for name in ("rate", "stars", "Book-Rating", "rating:float")
        ),
        ("a,x,9 / a,x,8 / b,x,2", {}, {"a x": 8, "b x": 2}, "ratings from column 2"),
        ("a,x,1 / a,x,1 / b,x,2 / c,x,9", {}, {"a x": 2, "b x": 2, "c x": 9}, "counts from column 2"),
        ("user,item,rate / a,x,19.99", {}, {"a x": 1}, "unused: 'rate'"),
        ("user,item,rating,Date,Time / a,x,4,2024-01-02,9:00 / a,x,5,2024-01-01,10:00", {}, {"a x": 4}, ""),
        ("user,item,rating / a,x,-10 / a,y,9.5", {}, {"a x": -10, "a y": 9.5}, "1 ratings under 0"),
        ("user,item,value / a,x,3 / a,x,-2 / b,y,2", {}, CLEAN, "1 returns netted"),
        ("user,item,quantity,note / a,x,3,p / a,x,-2,q / b,y,2,r", {}, CLEAN, "unused: 'note'"),
        ("user,item,quantity / a,x,3", {"value": ""}, {"a x": 1}, "unused: 'quantity'"),
        ("userId,movieId,timestamp / 1,2,964982703", {}, {"1 2": 1}, "times from column 'timestamp'"),
        ('user,item,qty / a,x,"1,234.50" / a,y,"1,250"', {"bulk": np.inf}, {"a x": 1234.5, "a y": 1250}, ""),
        (
            "user;item;qty / a;x;1.234,50 / a;y;1 200 / a;z;2,5",
            {"bulk": np.inf},
            {"a x": 1234.5, "a y": 1200, "a z": 2.5},
            "",
        ),
        ("user,item,value / a,x,TRUE / a,y,FALSE / b,y,3 / b,y,(1)", {}, CLEAN, ""),
        *(
            (f"user,item / a,x / {blank},x / {blank},y", {}, {"a x": 1}, "2 rows with a blank user")
            for blank in ("NULL", "\\N", "NA", "NaN", "#N/A", " NULL  ")
        ),
        ('user,item / "NULL","NA" / NULL,y', {}, {"NULL NA": 1}, ""),
        *(
            (
                f'user\titem\tnote / a\tx\t"Great / b\tx\tok / c\tx\t{closing} / d\tx\t"fine"',
                {},
                dict.fromkeys(["a x", "b x", "c x", "d x"], 1),
                "",
            )
            for closing in ('12" pizza', 'pizza 12"', "none")
        ),
        (
            'note,user,item / "Great,a,x / "one, two",b,x / 12" pizza,c,x',
            {},
            {"a x": 1, "b x": 1, "c x": 1},
            "",
        ),
        ('user,item,note / a,x,"one / two, ""three""" / b,x,', {}, {"a x": 1, "b x": 1}, ""),
        (f"{BOM}user,item,value / a,x,1 / {BOM}user,item,value / b,y,2", {}, CLEAN, ""),
        (f"{BOM}user,item,value / a,x,1 / b,y,2", {"encoding": "utf-8"}, CLEAN, ""),
        ("user,item / a,x", {"user": 0, "item": 1}, {"a x": 1}, ""),
        ("who,what,n / a,x,1 / b,y,2", {"user": 0, "item": 1, "value": 2}, CLEAN, ""),
        ("0,1,2 / a,x,1 / b,y,2", {}, CLEAN, "taken for a header"),
        (",0,1,2 / 0,a,x,1 / 1,b,y,2", {}, CLEAN, "taken for a header"),
        ("0,1 / 0,2 / 1,0", {}, {"0 1": 1, "0 2": 1, "1 0": 1}, "no header"),
        ("user,item / a,Café / a,Cafe\u0301", {}, {"a Café": 2}, ""),
        ('user,item / "1,001",x / 1001,x / 7,x', {}, {"1001 x": 2, "7 x": 1}, ""),
        ("user,item / 4E+12,x / a,x", {"missing": "drop"}, {"a x": 1}, "1 rows with a rounded id"),
        *(
            (f"user,item,value / a,x,1 / b,y,2 / {footer}", {}, CLEAN, "left out")
            for footer in (
                "Total,,3",
                ",Total,3",
                "Grand Total,2,3",
                "Total: 3",
                " / (2 rows affected) / ",
                "(2 rows)",
            )
        ),
        ("user,item / Total,x / Total,y", {}, {"Total x": 1, "Total y": 1}, ""),
        ("user,item / a,x / b,Total", {}, {"a x": 1, "b Total": 1}, ""),
        ("user,item,value / ----,----,----- / a,x,1 / b,y,2", {}, CLEAN, ""),
        ("user,item,value / a,x,1, / b,y,2,", {}, CLEAN, ""),
        ("user,item,value / a,x,1 / b,y,2,,", {}, CLEAN, ""),
        ("user,item,value, / a,x,1 / b,y,2", {}, CLEAN, ""),
        ("user,item,value,price\na,x,1,£3\nb,y,2,4\n".encode("cp1252"), {}, CLEAN, "read as cp1252"),
        pytest.param(f'user,item,value,note / a,x,1,"{"long " * 40_000}" / b,y,2,', {}, CLEAN, "", id="long"),
        ("user,item / a,x", {"time_format": "%Y"}, {"a x": 1}, "time_format= is unused"),
    ],
)
def test_a_file_gives_the_right_pairs(user, content, options, expected, said):
    assert pairs(user.fit(file(content), **options)) == expected
    assert said in user.said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("user,item / a,x / 4E+12,x", r"Row 2 .*rounded.*missing='drop'"),
        (
            'Buyer,Product name,Notes / a,red mug,"one / two three / four five"',
            "'Buyer', 'Product name', 'Notes'",
        ),
        ('user,item,note / a,x,"Great / b,x,ok / c,x,12"', "swallows rows"),
        ("user,item\nJosé,x\n".encode() + "Zoë,x\n".encode("cp1252"), "partly UTF-8"),
        ("user,item / a,x / item,user / y,b", "another order"),
        ("user,item,value / a,x,1 / b,y,2,3", "4 fields"),
        ("user,item,qty,time / a,x,1,01/02/2024 / a,x,-1,02/01/2024", "day first or month first"),
        ("user,item,rating,time / a,x,1,01/02/2024 / a,x,5,02/01/2024", "day first or month first"),
    ],
)
def test_an_unclear_file_names_the_cause(user, content, cause):
    with pytest.raises(pr.InputError, match=cause):
        user.fit(file(content))


def test_files_go_in_natural_order(user):
    file("user,item,rating / a,x,5 / b,x,4", "days/day2.csv")
    file("user,item,rating / a,x,1", "days/day10.csv")
    assert pairs(user.fit("days"))["a x"] == 1


@pytest.mark.parametrize("source", ["d", "d/*"])
def test_all_of_a_folder_is_read_or_named(user, source):
    file("user,item,value / a,x,1", "d/a.csv")
    file("user,item,value / b,y,2", "d/2024/b.csv")
    file("user,item,rank,score / a,y,1,0.5", "d/lists.csv")
    file("minutes", "d/notes.docx")
    assert pairs(user.fit(source)) == CLEAN
    assert "passed over: 'lists.csv' 'notes.docx'" in user.said


@pytest.mark.parametrize("source", ["ds", "ds/*"])
@pytest.mark.parametrize("column", ["user", "value"])
def test_partitions_give_their_columns(user, source, column):
    FRAME.to_parquet("ds", partition_cols=[column])
    file("", "ds/_SUCCESS")
    assert pairs(user.fit(source)) == CLEAN


@pytest.mark.parametrize("columns", [{}, {"time": "2024-01-01"}])
def test_a_copy_of_a_sheet_is_not_counted_again(user, columns):
    with pd.ExcelWriter("book.xlsx") as book:
        for name in ("Orders", "Copy of Orders"):
            FRAME.assign(**columns).to_excel(book, sheet_name=name, index=False)
    assert pairs(user.fit("book.xlsx")) == CLEAN
    assert "2 rows that an earlier file also has" in user.said


def test_parts_of_a_log_may_share_a_row(user):
    file("user,item,time / a,x,2024-01-01 / b,x,2024-01-01", "d/1.csv")
    file("user,item,time / a,x,2024-01-01 / c,x,2024-01-01 / d,x,2024-01-01", "d/2.csv")
    assert pairs(user.fit("d"))["a x"] == 2


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("log.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("log.ndjson.gz", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("log.json", lambda path: FRAME.to_json(path, orient="records")),
        ("log.feather", FRAME.to_feather),
        ("log.parquet.gz", FRAME.to_parquet),
        ("log.parquet.gz", lambda path: file(gzip.compress(FRAME.to_parquet()), path)),
        ("log.csv.bz2", lambda path: FRAME.to_csv(path, index=False)),
    ],
)
def test_other_formats(user, name, save):
    save(name)
    assert pairs(user.fit(name)) == CLEAN


def test_ids_and_labels_of_a_database(user):
    key = uuid.UUID(int=2**127 + 5)
    log = {
        "user": pa.array([key.bytes] * 2, pa.binary(16)),
        "item": pa.array([Decimal(0), Decimal(12)], pa.decimal128(38, 10)),
    }
    pq.write_table(pa.table(log), "log.parquet")
    pq.write_table(pa.table({"id": [0, 12], "genres": [["war", "noir"], ["war"]]}), "items.parquet")
    fit = user.fit("log.parquet", items="items.parquet", features="genres")
    assert pairs(fit) == {f"{key} 0": 1, f"{key} 12": 1}
    assert fit.side_tables["item"]["genres"].tolist() == ["war|noir", "war"]


def test_long_ids_stay_apart_or_are_refused():
    ids = [2**53, 2**53 + 1]
    users = pd.Categorical.from_codes([0, 1, -1], ids)
    assert pr.read(pd.DataFrame({"user": users, "item": 1})).users.ids.tolist() == ids
    with pytest.raises(pr.InputError, match=r"Row 1 .*rounded"):
        pr.read(pd.DataFrame({"user": [*ids, np.nan], "item": 1}))


@pytest.mark.parametrize(("key", "options"), [("id", {}), ("code", {"item_key": "code"})])
def test_the_key_of_an_item_table(user, key, options):
    items = file(f"Item list /  / {key},title / x,Red mug / y,NULL / Total,", "items.csv")
    fit = user.fit(file("user,sku / a,x"), item="sku", items=items, **options)
    assert fit.titles.to_dict() == {"x": "Red mug", "y": ""}
    with pytest.raises(pr.InputError, match="item_key="):
        user.fit("log.csv", item="sku", items=file("number,title / x,Red mug", "items.csv"))


def test_our_own_output_reads_back(tmp_path):
    frame = pd.DataFrame({"user": ["NULL", "NA", "\\N"], "item": "x", "title": "x\r=1+1"})
    pr.write(frame, tmp_path / "out.csv")
    assert pr.read(tmp_path / "out.csv").users.ids.tolist() == frame["user"].tolist()
    assert pd.read_csv(tmp_path / "out.csv")["title"].tolist() == frame["title"].tolist()
    for name in ("out.csv.bz2", "out.csv.zst", "out.json"):
        with pytest.raises(pr.InputError, match="Cannot write"):
            pr.write(frame, tmp_path / name)


@pytest.mark.parametrize(
    ("times", "expected", "options"),
    [
        (["01032024", "15012024"], ["2024-03-01", "2024-01-15"], {"time_format": "%d%m%Y"}),
        (["1032024", "2012024"], ["2024-03-01", "2024-01-02"], {"time_format": "%d%m%Y"}),
        (["01032024", "15012024"], ["2024-03-01", "2024-01-15"], {}),
        (
            ["202406010800", "2024060108", "20240601"],
            ["2024-06-01 08:00", "2024-06-01 08:00", "2024-06-01"],
            {},
        ),
        (["1717228800", "1717228700000"], ["2024-06-01 08:00", "2024-06-01 07:58:20"], {}),
        (["45444.5", "45445"], ["2024-06-01 12:00", "2024-06-02"], {}),
        (["12/25/23", "1/2/24"], ["2023-12-25", "2024-01-02"], {}),
        (["25/12/23", "02/01/24"], ["2023-12-25", "2024-01-02"], {}),
        (["12/1/10 8:26", "12/13/10"], ["2010-12-01 08:26", "2010-12-13"], {}),
        (["25-DEC-23", "02-JAN-24 01.00.00.000000 PM"], ["2023-12-25", "2024-01-02 13:00"], {}),
        (["1/13/2024 1:00 PM", "1/2/2024 12:05:30 AM"], ["2024-01-13 13:00", "2024-01-02 00:05:30"], {}),
        (["Mon Jun 03 14:02:11 +0200 2024", "March 1st, 2024"], ["2024-06-03 12:02:11", "2024-03-01"], {}),
        (["2024-06-01T10:00:00+02:00", "2024-06-01T09:00:00Z"], ["2024-06-01 08:00", "2024-06-01 09:00"], {}),
        (
            ["2024-06-01", "25.12.2023", "12/26/2023", "1717228800"],
            ["2024-06-01", "2023-12-25", "2023-12-26", "2024-06-01 08:00"],
            {},
        ),
    ],
)
def test_times_are_read_once(user, times, expected, options):
    rows = " / ".join(f'a,{number},"{time}"' for number, time in enumerate(times))
    fit = user.fit(file(f"user,item,time / {rows}"), **options)
    assert fit.log.times.tolist() == list(map(pd.Timestamp, expected))


def test_files_of_two_spellings(user):
    file("user,item,time / a,x,13/01/2024", "d/1.csv")
    file("user,item,time / a,y,01/14/2024", "d/2.csv")
    pd.DataFrame({"user": ["a"], "item": "z", "time": pd.Timestamp("2024-01-15")}).to_parquet("d/3.parquet")
    assert user.fit("d").log.times.dt.day.tolist() == [13, 14, 15]


@pytest.mark.parametrize(
    "times", [["23-12-25", "23-12-26"], ["202406010800", "202406010900", "202413010800"]]
)
def test_times_in_doubt_are_never_guessed(times):
    data = pr.read(pd.DataFrame({"user": 1, "item": range(len(times)), "time": times}))
    assert "not read" in data.summary()
    with pytest.raises(pr.InputError, match="time_format="):
        pr.split(data, by="time")


def test_a_time_format_holds_for_the_split():
    data = pr.read(b"user,item,time\na,x,01032024\na,y,15012024\n", time_format="%d%m%Y")
    assert pr.split(data, 0.5, by="time")[1].to_frame()["item"].tolist() == ["x"]


def test_context_follows_the_rows_own_clock(tmp_path):
    text = ["2024-03-01T20:00-08:00", "2024-06-07T20:00-07:00"]
    zoned = pd.Series(pd.to_datetime(text, utc=True)).dt.tz_convert("America/Los_Angeles")
    arrow = zoned.astype(pd.ArrowDtype(pa.timestamp("us", "America/Los_Angeles")))
    frames = [pd.DataFrame({"user": 1, "item": [1, 2], "time": times}) for times in (text, zoned, arrow)]
    pr.write(pr.read(frames[0]).to_frame(), tmp_path / "again.csv")
    frames[0].to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    for source in (*frames, *Path(tmp_path).iterdir()):
        found = pr.read(source, context=["time:daytime", "time:weekend"]).context
        assert found.to_numpy().tolist() == [["evening", "weekday"]] * 2


def test_a_return_cancels_only_earlier_purchases():
    log = b"user,item,qty,time\na,x,1,2024-06-01\na,x,-1,2024-02-01\na,x,1,2024-01-01\nb,x,1,2024-01-15\n"
    data = pr.read(log + b"b,y,-1,2024-01-01\nb,y,1,2024-07-01\n")
    assert data.to_frame()["time"].dt.month.tolist() == [6, 1, 7]
    train, test = pr.split(data, 0.67, by="time")
    assert train.to_frame()["time"].dt.day.tolist() == [1, 15]  # the return has not happened yet
    assert test.to_frame()["time"].dt.month.tolist() == [6, 7]
    assert (pr.fit(pr.models.Popular(), train).update(test).observed != data.matrix).nnz == 0
