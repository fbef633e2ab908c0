"""Delimited text as people really save it, in Python and on the command line."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import file, pairs

import probrec as pr

BOM = "\ufeff"
CLEAN = {"a x": 1, "b y": 2}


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


@given(
    st.lists(
        st.text("0179", min_size=1, max_size=19) | st.sampled_from(["0", "00", "7"]), min_size=1, max_size=40
    ),
    st.booleans(),
)
def test_digits_keep_their_spelling(ids, is_short):
    ids = [one[: 1 if is_short else None] for one in ids] * 5
    data = pr.read(("user,item\n" + "".join(f"{one},a\n" for one in ids)).encode())
    assert data.to_frame()["user"].tolist() == ids
    assert data.users.ids.tolist() == list(dict.fromkeys(ids))
