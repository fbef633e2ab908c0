"""What probrec writes reads back as it was."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probrec as pr
from probrec.data.io.writing import write

ids = st.text("ab07'\"=+-@,; é字", min_size=1, max_size=5).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(ids, ids, st.sampled_from([0.5, 1.0, 3.0])), min_size=1, max_size=6))
def test_ids_survive_a_round_trip(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("trip")
    for name in ("out.csv", "out.tsv", "out.parquet"):
        path = folder / name
        write([pd.DataFrame(table, columns=["user", "item", "value"])], path)
        assert list(pr.read(path).to_frame().itertuples(index=False, name=None)) == table


def test_written_text_is_never_a_formula(tmp_path):
    write([pd.DataFrame({"item": ["=1+1", "@x", "-5", "-5+2", "a"]})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["item", "'=1+1", "'@x", "-5", "'-5+2", "a"]


def test_our_own_output_reads_back(tmp_path):
    frame = pd.DataFrame({"user": ["NULL", "NA", "\\N"], "item": "x", "title": "x\r=1+1"})
    pr.write(frame, tmp_path / "out.csv")
    assert pr.read(tmp_path / "out.csv").users.ids.tolist() == frame["user"].tolist()
    assert pd.read_csv(tmp_path / "out.csv")["title"].tolist() == frame["title"].tolist()
    for name in ("out.csv.bz2", "out.csv.zst", "out.json"):
        with pytest.raises(pr.InputError, match="Cannot write"):
            pr.write(frame, tmp_path / name)
