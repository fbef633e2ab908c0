"""The kinds of thing that a table can be read from."""

from collections.abc import Sequence
from os import PathLike
from typing import Protocol, TypeAlias, TypeGuard, runtime_checkable

import pandas as pd
import scipy.sparse as sp

from probrec.files import FilePath


@runtime_checkable
class ArrowFrame(Protocol):
    """A data frame that Arrow can read, as those of pandas, polars and Arrow itself are."""

    @property
    def columns(self) -> Sequence[object]: ...

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@runtime_checkable
class ArrowStream(Protocol):
    """Any rows that Arrow can read, such as a reader of record batches."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Paths: TypeAlias = FilePath | Sequence[FilePath]  # each a file, a folder, a pattern or a zip archive
TableSource: TypeAlias = Paths | bytes | pd.DataFrame | ArrowStream  # bytes are those of a text file
LogSource: TypeAlias = TableSource | sp.sparray | sp.spmatrix  # or users × items
ItemSource: TypeAlias = TableSource | pd.Series | dict[str, str] | dict[int, str]  # or text by id


def is_paths(source: object) -> TypeGuard[Paths]:
    members = source if isinstance(source, list | tuple) else [source]
    return bool(members) and all(isinstance(member, str | PathLike) for member in members)


def is_table(source: object) -> TypeGuard[TableSource]:
    """Whether this is a table, where ids may be given too. A file must be a `Path`, since text is an id."""
    if isinstance(source, str | int | list | tuple):  # the usual ids, spared the slow test of a protocol
        return False
    return isinstance(source, PathLike | bytes | ArrowFrame)
