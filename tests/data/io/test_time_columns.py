"""A log's times, however they are spelled."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from logs import file

import probrec as pr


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
