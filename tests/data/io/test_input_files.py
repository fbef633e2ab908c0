"""Folders, patterns, lists and archives."""

import gzip
import lzma
from zipfile import ZipFile

import pytest
from logs import file, pairs

import probrec as pr

CLEAN = {"a x": 1, "b y": 2}
DAYS = {
    "1.csv": "Customer,Sku,Qty,Name\n17850.0,007,2,Red mug\n,7,1,Cup\n",
    "2.csv.gz": "Sales\n\nsku;customer;qty;name\n007;17850;3;Red mug\n007;12;1;chipped\n",
    "3.csv": "Customer,Sku,Qty,Name\n",
    "4.tsv.xz": "Customer\tSku\tQty\tName\n12\t7\t1\tCup\n",
}
COLUMNS = {"user": "Customer", "item": "Sku", "value": "Qty", "text": "Name"}
ROWS = [["17850", "007", 2], ["17850", "007", 3], ["12", "007", 1], ["12", "7", 1]]


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "days"
    folder.mkdir()
    for name, text in DAYS.items():
        pack = {"gz": gzip.compress, "xz": lzma.compress}.get(name[-2:], bytes)
        (folder / name).write_bytes(pack(text.encode()))
    (folder / "README.txt").write_text("Daily exports.")
    return folder


def test_a_folder_a_pattern_a_list_and_an_archive_read_alike(folder):
    archive = folder.with_suffix(".zip")
    with ZipFile(archive, "w") as packed:
        for path in folder.iterdir():
            packed.write(path, f"export/{path.name}")
    for source in (folder, f"{folder}/[0-9]*", [folder / name for name in (*DAYS, "1.csv")], archive):
        data = pr.read(source, **COLUMNS)
        assert data.to_frame().to_numpy().tolist() == ROWS
        assert data.titles.to_dict() == {"007": "Red mug", "7": "Cup"}
        assert "from 4 files, 1 rows with a blank user left out" in data.summary()


def test_an_error_names_its_file_and_row(folder):
    (folder / "5.csv").write_text("Customer,Sku,Qty,Name\n1,a,1,x\n1,a,-1,x\n")
    with pytest.raises(pr.InputError, match=r"5\.csv: Row 2 .*negative"):
        pr.read(folder, **COLUMNS, returns="error")
    with pytest.raises(pr.InputError, match=r"1\.csv: Row 2 .*blank id"):
        pr.read(folder, **COLUMNS, missing="error")
    with pytest.raises(pr.InputError, match="matches no table"):
        pr.read(f"{folder}/*.parquet")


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
