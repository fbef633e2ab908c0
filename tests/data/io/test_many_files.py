import gzip
import lzma
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probrec as pr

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
    (folder := tmp_path / "days").mkdir()
    for name, text in DAYS.items():
        pack = {"gz": gzip.compress, "xz": lzma.compress}.get(name[-2:], bytes)
        (folder / name).write_bytes(pack(text.encode()))
    (folder / "README.txt").write_text("Daily exports.")
    return folder


def test_a_folder_a_pattern_a_list_and_an_archive_read_alike(folder):
    with ZipFile(archive := folder.with_suffix(".zip"), "w") as packed:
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


def test_one_bulk_order_does_not_decide_the_model(shop, shop_fit):
    rows = pd.concat(
        [shop[0].to_frame(), pd.DataFrame({"user": ["c1"], "item": ["sku5"], "value": [80_000]})]
    )
    fit = pr.fit(pr.models.HPF(8), data := pr.read(rows), chains=2)
    assert data.values.max() == 80_000
    assert "1 counts capped for fitting, as bulk orders, at 50" in str(fit.training)
    scores = [pr.evaluate(one, shop[1], metrics="ndcg")["ndcg@10"] for one in (fit, shop_fit)]
    assert scores[0] > 0.9 * scores[1]
    assert pr.fit(pr.models.Popular(), data, bulk=np.inf).observed.max() >= 80_000


def test_defaults_beat_popularity_on_the_retail_log(public):
    found = pr.compare(
        [pr.models.Popular(), pr.models.HPF()], public("online-retail"), by="time", metrics="ndcg"
    )
    assert found.scores["lower"].iloc[1] > 0
