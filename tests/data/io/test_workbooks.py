"""Workbooks of several sheets."""

import pandas as pd
import pytest
from logs import pairs

import probrec as pr

CLEAN = {"a x": 1, "b y": 2}
FRAME = pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "value": [1, 2]})


def test_workbooks(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame([["Made by the till"]]).to_excel(book, sheet_name="notes", index=False)
        for name, rows in (
            ("a", [[17850, "007", 1.125], [None, None, None], [5, 5, "1"]]),
            ("b", [[12, 7, 2], [12, "NA", 1]]),
        ):
            pd.DataFrame(rows, columns=["User", "Item", "Value"]).to_excel(
                book, sheet_name=name, startrow=2, index=False
            )
    found = pr.read(tmp_path / "log.xlsx").to_frame().to_numpy().tolist()
    assert found == [["17850", "007", 1.125], ["5", "5", 1], ["12", "7", 2], ["12", "NA", 1]]


@pytest.mark.parametrize("columns", [{}, {"time": "2024-01-01"}])
def test_a_copy_of_a_sheet_is_not_counted_again(user, columns):
    with pd.ExcelWriter("book.xlsx") as book:
        for name in ("Orders", "Copy of Orders"):
            FRAME.assign(**columns).to_excel(book, sheet_name=name, index=False)
    assert pairs(user.fit("book.xlsx")) == CLEAN
    assert "2 rows that an earlier file also has" in user.said
