"""Tables that are read with the columns of an earlier log."""

import pytest

import probrec as pr
from probrec.data.io.later_tables import read_items, read_more, read_pairs
from probrec.errors import UnusedWarning

READING = pr.read(b"buyer,sku\na,x\n", user="buyer", item="sku").reading


def test_rows_with_no_header_cannot_follow_named_columns():
    with pytest.raises(pr.InputError, match="no column 'buyer', as this file has no header"):
        read_more(b"1,2\n3,4\n", READING, {}, needs_values=False)


def test_an_unnamed_column_is_found_again_by_position():
    log = b",item\na,x\n"
    batch = read_more(log, pr.read(log, item=1).reading, {}, needs_values=False)
    assert batch.log.users.ids.tolist() == ["a"]


@pytest.mark.parametrize(
    ("content", "loss"),
    [
        (b"buyer,sku\na,x\nTotal,\n", "1 rows of totals left out"),
        (b"buyer,sku\na,x\nTotal: 1\n", "lines of totals left out"),
        (b"0,1\na,x\n", "the first row, 0,1, taken for a header"),
    ],
)
def test_pairs_warn_of_the_lines_that_were_left_out(content, loss):
    with pytest.warns(UnusedWarning, match=f"The table: {loss}"):
        table = read_pairs(content, READING, {}, context=None, encoding=None)
    assert table.frame.to_numpy().tolist() == [["a", "x"]]


def test_a_table_is_not_taken_for_a_list():
    assert read_items(b"x\ny\n", READING)["item"].tolist() == ["x", "y"]
    with pytest.raises(pr.InputError, match="A table needs a column called 'sku'"):
        read_items(b"code,name\nx,mug\n", READING)
