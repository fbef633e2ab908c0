"""A log, or a table of labels, as the bytes of a Parquet file, to lie within a model file."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from probrec.data.log import Log
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.memory import check_memory

_CONTEXT_PREFIX = "context/"
_UNPACKING_BYTES_PER_CELL = 24


def pack(frame: pd.DataFrame) -> np.ndarray:
    """Numbers are split into a stream for each byte, which compresses best. Text has a dictionary."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    numbers = [column.name for column in table.schema if pa.types.is_primitive(column.type)]
    stream = pa.BufferOutputStream()
    pq.write_table(
        table,
        stream,
        compression="zstd",
        use_dictionary=[name for name in table.column_names if name not in numbers],
        use_byte_stream_split=numbers,
        write_statistics=False,
    )
    return np.frombuffer(stream.getvalue(), np.uint8)


def unpack(packed: np.ndarray) -> pd.DataFrame:
    file = pq.ParquetFile(pa.py_buffer(packed))
    size = _UNPACKING_BYTES_PER_CELL * file.metadata.num_rows * file.metadata.num_columns
    check_memory(size, "The model's log", "Use a larger machine.")
    # A column of integer times may have blanks, and as floats those times would round.
    nullable_types = {pa.int64(): pd.Int64Dtype()}
    return file.read().to_pandas(types_mapper=nullable_types.get)


@dataclass(frozen=True, eq=False)
class PackedLog:
    """Serving never needs the log, so it stays packed until an update does."""

    packed: np.ndarray
    users: Vocabulary  # the model's
    items: Vocabulary
    other_users: list[int | str]  # those that only the log has
    other_items: list[int | str]
    batch_starts: list[int]
    rows: int  # how many

    @classmethod
    def of(cls, log: "Log | PackedLog", users: Vocabulary, items: Vocabulary) -> "PackedLog":
        """The log, indexed by the model's vocabularies, so that the file holds each id once."""
        if isinstance(log, PackedLog):
            if log.users is users and log.items is items:
                return log
            log = log.unpacked()
        log = log.with_ids(users.extended(log.users.ids), items.extended(log.items.ids))
        return cls(
            packed=pack(_as_frame(log)),
            users=users,
            items=items,
            other_users=log.users.ids[len(users) :].tolist(),
            other_items=log.items.ids[len(items) :].tolist(),
            batch_starts=log.batch_starts,
            rows=len(log),
        )

    def __len__(self) -> int:
        return self.rows

    def unpacked(self) -> Log:
        try:
            frame = unpack(self.packed)
            users = self.users.extended(pd.Index(self.other_users))
            items = self.items.extended(pd.Index(self.other_items))
            return _as_log(frame, users, items, self.batch_starts)
        except InputError:
            raise
        except (KeyError, OSError, TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"This is not a consistent model file: {error!r}.") from None


def _as_frame(log: Log) -> pd.DataFrame:
    columns = {"user": log.user_index, "item": log.item_index, "value": log.values}
    if log.times is not None:
        columns["time"] = log.times
    if log.utc_offsets is not None:
        columns["utc_offset"] = log.utc_offsets
    frame = pd.DataFrame(columns, copy=False)
    if log.context is None:
        return frame
    return frame.join(log.context.add_prefix(_CONTEXT_PREFIX))


def _as_log(frame: pd.DataFrame, users: Vocabulary, items: Vocabulary, batch_starts: list[int]) -> Log:
    """The inverse of `_as_frame`."""
    user_index = _checked_index(frame, "user", len(users))
    item_index = _checked_index(frame, "item", len(items))
    context = frame.filter(regex=f"^{_CONTEXT_PREFIX}")
    context = context.rename(columns=lambda name: name.removeprefix(_CONTEXT_PREFIX))
    return Log(
        users=users,
        items=items,
        user_index=user_index,
        item_index=item_index,
        values=frame["value"].to_numpy(np.float32),
        times=frame.get("time"),
        utc_offsets=frame["utc_offset"].to_numpy(np.int16) if "utc_offset" in frame else None,
        context=context.astype("category") if len(context.columns) else None,
        batch_starts=batch_starts,
    )


def _checked_index(frame: pd.DataFrame, role: str, n_ids: int) -> np.ndarray:
    if not frame[role].between(0, n_ids - 1).all():
        raise ValueError(f"its log names {role}s that are not there")
    return frame[role].to_numpy(np.int32)
