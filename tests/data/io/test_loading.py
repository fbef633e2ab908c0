"""The formats other than delimited text and workbooks."""

import gzip
import uuid
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import file, pairs

CLEAN = {"a x": 1, "b y": 2}
FRAME = pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "value": [1, 2]})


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


@pytest.mark.parametrize("source", ["ds", "ds/*"])
@pytest.mark.parametrize("column", ["user", "value"])
def test_partitions_give_their_columns(user, source, column):
    FRAME.to_parquet("ds", partition_cols=[column])
    file("", "ds/_SUCCESS")
    assert pairs(user.fit(source)) == CLEAN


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
    assert fit.fitted.side_tables["item"]["genres"].tolist() == ["war|noir", "war"]
