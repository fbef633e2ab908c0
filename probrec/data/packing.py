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

_CONTEXT = "context/"
_BYTES_A_CELL = 24  # to unpack it


def pack(frame: pd.DataFrame) -> np.ndarray:
    """Numbers are stored byte by byte of their width, which compresses best, and text by dictionary."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    numbers = [one.name for one in table.schema if pa.types.is_primitive(one.type)]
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
    size = _BYTES_A_CELL * file.metadata.num_rows * file.metadata.num_columns
    check_memory(size, "The model's log", "Use a larger machine.")
    return file.read().to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


@dataclass(frozen=True, eq=False)
class PackedLog:
    """Serving never needs the log, so it stays packed until an update does."""

    packed: np.ndarray
    users: Vocabulary  # the model's
    items: Vocabulary
    other_users: list[int | str]  # those that only the log has
    other_items: list[int | str]
    batch_starts: list[int]
    rows: int

    @classmethod
    def of(cls, log: "Log | PackedLog", users: Vocabulary, items: Vocabulary) -> "PackedLog":
        if isinstance(log, PackedLog):
            if log.users is users and log.items is items:
                return log
            log = log.unpacked()
        log = log.with_ids(users.extended(log.users.ids), items.extended(log.items.ids))
        columns = {"user": log.user_index, "item": log.item_index, "value": log.values}
        optional = {"time": log.times, "utc_offset": log.utc_offsets}
        frame = pd.DataFrame(columns | {name: x for name, x in optional.items() if x is not None}, copy=False)
        if log.context is not None:
            frame = frame.join(log.context.add_prefix(_CONTEXT))
        others = log.users.ids[len(users) :].tolist(), log.items.ids[len(items) :].tolist()
        return cls(pack(frame), users, items, *others, log.batch_starts, len(log))

    def __len__(self) -> int:
        return self.rows

    def unpacked(self) -> Log:
        try:
            frame = unpack(self.packed)
            users = self.users.extended(pd.Index(self.other_users))
            items = self.items.extended(pd.Index(self.other_items))
            for role, size in (("user", len(users)), ("item", len(items))):
                if not frame[role].between(0, size - 1).all():
                    raise ValueError(f"its log names {role}s that are not there")
            context = frame.filter(regex=f"^{_CONTEXT}").rename(
                columns=lambda name: name.removeprefix(_CONTEXT)
            )
            return Log(
                users,
                items,
                frame["user"].to_numpy(np.int32),
                frame["item"].to_numpy(np.int32),
                frame["value"].to_numpy(np.float32),
                frame.get("time"),
                utc_offsets=frame["utc_offset"].to_numpy(np.int16) if "utc_offset" in frame else None,
                context=context.astype("category") if len(context.columns) else None,
                batch_starts=self.batch_starts,
            )
        except InputError:
            raise
        except (KeyError, OSError, TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(f"This is not a consistent model file: {error!r}.") from None
