"""All that a fit knows as the record and the arrays of a model file, and back."""

from dataclasses import asdict, replace

import pandas as pd
import pyarrow as pa

import probrec.models.kinds  # noqa: F401
from probrec.api import migrations
from probrec.data.options import ReadOptions
from probrec.data.packing import PackedLog, pack, unpack
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, note_unused
from probrec.files import FilePath
from probrec.serving import storage
from probrec.serving.array_record import describe_arrays, rebuild_arrays
from probrec.serving.fitted import Fitted
from probrec.serving.records import UnknownKindError, describe, rebuild
from probrec.serving.text_record import describe_text, rebuild_text
from probrec.serving.training import Training
from probrec.text.encoders import Encoder

_LOG_FIELDS = ("other_users", "other_items", "batch_starts", "rows")


def write_fitted(fitted: Fitted, path: FilePath) -> int:
    """Write the file, and return its checksum."""
    log = PackedLog.of(fitted.stored_log, fitted.users, fitted.items)
    arrays: storage.Arrays = {"log": log.packed}
    for side, cells in fitted.side_tables.items():
        arrays[f"table/{side}"] = pack(cells.reset_index(names=""))
    record = {
        "users": fitted.users.ids.tolist(),
        "items": fitted.items.ids.tolist(),
        "titles": None if fitted.titles is None else fitted.titles.tolist(),
        "observed": describe(fitted.observed, "observed", arrays),
        "result": describe(fitted.result, "result", arrays),
        "training": asdict(fitted.training),
        "text": None if fitted.text is None else describe_text(fitted.text, arrays),
        "context": describe(fitted.context, "context", arrays),
        "log": {name: getattr(log, name) for name in _LOG_FIELDS},
        "arrays": describe_arrays(fitted.arrays, arrays),
        "popularity": describe(fitted.popularity, "popularity", arrays),
    }
    return storage.write(path, record, arrays)


def read_fitted(
    path: FilePath, contents: storage.Contents, encoder: Encoder | None, is_subclass: bool
) -> Fitted:
    """`is_subclass` is for format 1, which did not record it."""
    try:
        if contents.version == 1:
            fitted = migrations.fitted_from_1(contents, is_subclass)
        else:
            fitted = _rebuilt(contents)
        fitted = _with_titles_and_text(fitted, contents, encoder)
        _check_sizes(fitted)
    except UnknownKindError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a consistent model file: {error!r}.") from None
    return fitted


def _rebuilt(contents: storage.Contents) -> Fitted:
    record, arrays, _ = contents
    users = Vocabulary(record["users"], "user")
    items = Vocabulary(record["items"], "item")
    reading = ReadOptions(**record["training"]["reading"])
    side_tables = {
        side: unpack(arrays[f"table/{side}"]).set_index("").rename_axis(None)
        for side in ("item", "user")
        if f"table/{side}" in arrays
    }
    return Fitted(
        users=users,
        items=items,
        observed=rebuild(record["observed"], arrays),
        result=rebuild(record["result"], arrays),
        training=Training(**record["training"] | {"reading": reading}),
        stored_log=PackedLog(arrays["log"], users, items, **record["log"]),
        context=rebuild(record["context"], arrays),
        side_tables=side_tables,
        arrays=rebuild_arrays(record["arrays"], arrays),
        popularity=rebuild(record["popularity"], arrays),
    )


def _with_titles_and_text(fitted: Fitted, contents: storage.Contents, encoder: Encoder | None) -> Fitted:
    """These are the same in every format."""
    record, arrays, _ = contents
    if record["titles"]:
        fitted = replace(fitted, titles=pd.Series(record["titles"], fitted.items.ids))
    if record["text"]:
        return replace(fitted, text=rebuild_text(record["text"], arrays, encoder))
    if encoder is not None:
        note_unused(f"encoder= is unused: this {fitted.training.model} encodes no new items.")
    return fitted


def _check_sizes(fitted: Fitted) -> None:
    shape = len(fitted.users), len(fitted.items)
    if fitted.observed.shape != shape:
        raise ValueError(f"it has {shape} ids for {fitted.observed.shape} values")
    fitted.result.check(shape)
    if fitted.context is not None:
        fitted.context.check(shape)
    if fitted.popularity is not None and fitted.popularity.shape != (len(fitted.items),):
        raise ValueError(f"the popularity has the shape {fitted.popularity.shape}")
