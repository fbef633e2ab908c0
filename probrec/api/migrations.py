"""Model files of earlier formats, brought up to the present one."""

import zlib
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.feedback import midpoint
from probrec.data.io.batches import Batch
from probrec.data.log import Log
from probrec.data.options import ReadOptions
from probrec.data.vocabulary import Vocabulary
from probrec.models import format1
from probrec.models.saved import SavedParts
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Dirichlet, Draws, Gamma, Normal, Point, Posterior, Samples, Structure
from probrec.serving.records import rebuild
from probrec.serving.situations import Situations
from probrec.serving.storage import Arrays, Contents, Json
from probrec.serving.training import Settings, Training

_FAMILIES = {family.kind: family for family in (Gamma, Dirichlet, Normal, Point, Draws, Samples)}


def fitted_from_1(contents: Contents, is_subclass: bool) -> Fitted:
    record, arrays, _ = contents
    users = Vocabulary(record["users"], "user")
    items = Vocabulary(record["items"], "item")
    observed = rebuild(record["observed"], arrays)
    context = rebuild(_renamed(record.get("context")), arrays)
    saved = _saved_parts(record, arrays, is_subclass)
    training = _training(record["training"], saved, observed, context)
    log = _log(users, items, observed, context, training.feedback)
    return Fitted(users, items, observed, format1.upgrade(saved), training, log, context=context)


def _saved_parts(record: Json, arrays: Arrays, is_subclass: bool) -> SavedParts:
    posterior: Posterior = {}
    for site, kind in record["posterior"].items():
        family = _FAMILIES[kind]
        posterior[site] = family(*(arrays[f"posterior/{site}/{part.name}"] for part in fields(family)))
    structure = None
    if record["structure"]:
        structure = Structure(**record["structure"], has_network=format1.has_network(list(posterior)))
    scorer = rebuild(_renamed(record["scorer"]), arrays)
    training = record["training"]
    return SavedParts(
        training["model"], training["settings"], training["method"], scorer, posterior, structure, is_subclass
    )


def _renamed(described: Json) -> Json:
    """Format 1 named a record's class under "scorer"."""
    if isinstance(described, list):
        return [_renamed(element) for element in described]
    if not isinstance(described, dict) or "scorer" not in described:
        return described
    kind = described["scorer"]
    values = {
        format1.RENAMED_FIELDS.get((kind, name), name): _renamed(value)
        for name, value in described["fields"].items()
    }
    return {"kind": kind, "fields": values}


def _training(old: Json, saved: SavedParts, observed: sp.csr_array, context: Situations | None) -> Training:
    """Format 1 kept the settings as they were resolved, and only some of the options."""
    feedback = old.get("feedback", "counts")
    options: Settings = {"seed": old["seed"], "dropout": old["dropout"], "bulk": old.get("bulk")}
    if old["stopped_by"]:
        options["chains"] = len(old["stopped_by"])
    if saved.structure is not None:
        options["method"] = old["method"]
    unchanged = {name: value for name, value in old.items() if name not in ("elbo", "reading")}
    training = Training(
        **unchanged,
        objective=old["elbo"],
        reading=_reading(old.get("reading", {}), feedback),
        options=options,
        like_threshold=midpoint(observed.data) if feedback == "ratings" else None,
        predicts_ratings=format1.predicts_ratings(saved),
    )
    if context is None or context.split is None:
        return training
    return replace(training, split_by=context.split.by, blend=context.split.blend)


def _reading(old: Json, feedback: str) -> ReadOptions:
    is_binary = old.get("binary", False)
    unchanged = {
        name: old.get(name) for name in ("user", "item", "value", "time", "text", "missing", "decimal")
    }
    return ReadOptions(
        **unchanged,
        is_table="user" in old,
        has_values=old.get("value") is not None,
        feedback=old.get("feedback", feedback) if is_binary else feedback,
        is_binary=is_binary,
        returns="drop" if old.get("returns") == "drop" else None,
    )


def _log(
    users: Vocabulary, items: Vocabulary, observed: sp.csr_array, context: Situations | None, feedback: str
) -> Log:
    """A row for each training pair or, with context, for each of its situations."""
    if context is None:
        return Log.from_matrix(users, items, observed)
    situation, user, item = context.rows
    values = observed[user, item]
    if feedback == "counts":  # a pair's count is shared evenly among its situations
        n_situations = pd.Series(values).groupby([user, item]).transform("size")
        values = values / n_situations.to_numpy(np.float32)
    conditions = pd.DataFrame(context.known, columns=context.dimensions).astype("category")
    return Log(users, items, user, item, values, context=conditions.iloc[situation].reset_index(drop=True))


def was_added_in_1(batch: Batch, checksums: list[int]) -> bool:
    """Format 1 knew an update by a checksum of its rows: netted in file order, with times as spelled."""
    times = batch.log.times if batch.spelled_times is None else batch.spelled_times
    if not checksums or times is None or len(times) != len(batch.log):
        return False
    rows = replace(batch.log, times=None, context=pd.DataFrame({"time": times.array}))
    if batch.reading.feedback == "counts":
        rows = rows.netted()
    hashes = pd.util.hash_pandas_object(rows.to_frame(), index=False)
    return zlib.crc32(hashes.to_numpy().tobytes()) in checksums
