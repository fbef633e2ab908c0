"""The records of earlier file formats, brought up to the present one."""

import zlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.feedback import midpoint
from probrec.data.io.reading import Batch
from probrec.data.log import Log
from probrec.data.options import ReadOptions
from probrec.data.vocabulary import Vocabulary
from probrec.serving.situations import Situations


def training_from_1(
    record: dict[str, Any], observed: sp.csr_array, context: Situations | None
) -> dict[str, Any]:
    """Format 1 kept the settings as they were resolved, and only some of the options."""
    training = record["training"]
    feedback, old = training.get("feedback", "counts"), training.get("reading", {})
    reading = ReadOptions(
        is_table="user" in old,
        **{name: old.get(name) for name in ("user", "item", "value", "time", "text", "missing", "decimal")},
        has_values=old.get("value") is not None,
        feedback=old.get("feedback", feedback) if old.get("binary") else feedback,
        is_binary=old.get("binary", False),
        returns="drop" if old.get("returns") == "drop" else None,
    )
    options = {"seed": training["seed"], "dropout": training["dropout"], "bulk": training.get("bulk")}
    if training["stopped_by"]:
        options["chains"] = len(training["stopped_by"])
    if record["structure"]:
        options["method"] = training["method"]
    split = context and context.split
    return training | {
        "reading": asdict(reading),
        "options": options,
        "split": [split.by, split.blend] if split else ["none", None],
        "like_threshold": midpoint(observed.data) if feedback == "ratings" else None,
    }


def log_from_1(
    users: Vocabulary, items: Vocabulary, observed: sp.csr_array, context: Situations | None, feedback: str
) -> Log:
    """A row for each training pair or, with context, for each of its situations."""
    if context is None:
        return Log.from_matrix(users, items, observed)
    situation, user, item = context.rows
    values = observed[user, item]
    if feedback == "counts":
        values = values / pd.Series(values).groupby([user, item]).transform("size").to_numpy(np.float32)
    conditions = pd.DataFrame(context.known, columns=context.dimensions).astype("category")
    return Log(users, items, user, item, values, context=conditions.iloc[situation].reset_index(drop=True))


def was_added_in_1(batch: Batch, checksums: list[int]) -> bool:
    """Format 1 knew an update by a checksum of its rows: netted in file order, with times as spelled."""
    times = batch.log.times if batch.spelled_times is None else batch.spelled_times
    if not checksums or times is None or len(times) != len(batch.log):
        return False
    rows = replace(batch.log, times=None, context=pd.DataFrame({"time": times.array}))
    rows = rows.netted() if batch.reading.feedback == "counts" else rows
    return (
        zlib.crc32(pd.util.hash_pandas_object(rows.to_frame(), index=False).to_numpy().tobytes()) in checksums
    )
