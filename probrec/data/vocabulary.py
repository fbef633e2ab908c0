"""The mapping between raw ids and indices."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from probrec.data.ids import composed, without_point
from probrec.errors import InputError, note_unused

Id: TypeAlias = Hashable
Ids: TypeAlias = Id | Iterable[Id]  # one id, or many

_MAX_IDS_SHOWN = 5
# Up to so many ids, plain Python beats pandas, whose overhead is longer than all the rest of a request.
_MAX_IDS_WITHOUT_PANDAS = 2000
_ARROW_TEXT = pa.large_string()
_PLAIN_INTEGER = r"0|-?[1-9][0-9]{0,18}"


class Vocabulary:
    """Distinct raw ids, all integers or all text. An id's index is its position."""

    def __init__(self, ids: Iterable[Id], role: str, is_distinct: bool = False) -> None:
        """`role` is "user" or "item", for messages. `is_distinct` skips the search for duplicates."""
        self.ids = _as_one_type(pd.Index(ids, tupleize_cols=False))
        self.role = role
        if not is_distinct and self.ids.has_duplicates:
            duplicates = self.ids[self.ids.duplicated()].tolist()
            raise InputError(f"The {role} id {duplicates[0]!r} appears twice.")

    @classmethod
    def encode(cls, column: pd.Series, role: str) -> tuple[Self, np.ndarray]:
        """The column's ids in order of first appearance, and each row's index."""
        codes, distinct = pd.factorize(column)
        # Values that differ in type alone, such as 17 and "17", become one id.
        index_of_code, ids = pd.factorize(_as_one_type(distinct))
        return cls(ids, role, is_distinct=True), index_of_code.astype(np.int32)[codes]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} {self.role}s)"

    def indices(self, ids: Ids) -> np.ndarray:
        """The indices of one id or many. An unknown id is an error."""
        listed = [ids] if isinstance(ids, (str, int, np.integer)) else ids
        if isinstance(listed, list) and len(listed) <= _MAX_IDS_WITHOUT_PANDAS:
            with suppress(KeyError, TypeError):  # The slow path tries other spellings, and words the error.
                return np.fromiter(map(self._index_of_id.__getitem__, listed), np.intp, len(listed))

        wanted = as_index(ids)
        if wanted.dtype == object and not _are_hashable(wanted):
            raise InputError(f"Expected {self.role} ids, and not lists of them.")
        found = self.ids.get_indexer(wanted)
        if (found < 0).any() and self.ids.dtype == wanted.dtype == "str":
            found = self.match(wanted)
        self._check_found(wanted, found)
        return found

    def known(self, ids: Ids, what: str, may_lack_all: bool = False) -> np.ndarray:
        """As `indices`, with −1 for an unknown id, and a warning that counts those.

        `what` tells the warning where the ids are from. If all are unknown it is an error, unless
        `may_lack_all`.
        """
        if not isinstance(ids, str | int | list):
            ids = as_index(ids)  # An iterator could be read only once.
        try:
            return self.indices(ids)
        except InputError:
            wanted = as_index(ids)
            if not _are_hashable(wanted):
                raise
            found = self.match(wanted)
            if not may_lack_all and (found < 0).all():
                raise
        unknown = wanted[found < 0].unique().tolist()
        if unknown:
            note_unused(
                f"Left out {len(unknown):,} {self.role}s {what} that the model does not know, "
                f"such as {unknown[0]!r}."
            )
        return found

    def match(self, ids: Ids) -> np.ndarray:
        """Indices by spelling, so that 17 and "17.0" meet "17"; −1 where there is none."""
        wanted = _as_one_type(as_index(ids))
        if wanted.dtype.kind == self.ids.dtype.kind == "i":
            return self.ids.get_indexer(wanted)
        spellings = wanted.astype(str)
        found = self._spellings.get_indexer(spellings)
        is_unknown = found < 0
        if is_unknown.any():
            tidied = without_point(composed(spellings[is_unknown]))
            found[is_unknown] = self._index_of_composed.reindex(tidied, fill_value=-1)
        return found

    def cast(self, ids: Ids) -> pd.Index:
        """Ids that came as text, in this vocabulary's own type. An unknown id is an error."""
        wanted = as_index(ids)
        found = self.match(wanted)
        self._check_found(wanted, found)
        return self.ids[found]

    def take(self, rows: np.ndarray) -> np.ndarray | pd.api.extensions.ExtensionArray:
        """The ids at those indices, as a frame's column."""
        if self.ids.dtype.kind == "i":
            return self.ids.values.take(rows)
        if len(rows) > _MAX_IDS_WITHOUT_PANDAS:
            return self.ids.array.take(rows)
        return pd.arrays.ArrowStringArray(pa.array(self._objects[rows], _ARROW_TEXT), dtype=self.ids.dtype)

    def used_by(self, index: np.ndarray) -> "Vocabulary":
        """Those of its ids that a column of indices names."""
        is_used = np.bincount(index, minlength=len(self)) > 0
        if is_used.all():
            return self
        return Vocabulary(self.ids[is_used], self.role, is_distinct=True)

    def extended(self, ids: pd.Index) -> "Vocabulary":
        """With those of the distinct `ids` that it lacks, at the end. Integers and text together are text."""
        if ids is self.ids:
            return self
        new = ids[self.match(ids) < 0].astype(str)
        if new.empty:
            return self
        if self.ids.dtype.kind == "i" and new.str.fullmatch(_PLAIN_INTEGER).all():
            with suppress(OverflowError, ValueError):  # Nineteen digits may not fit in int64.
                return Vocabulary(self.ids.append(new.astype("int64")), self.role)
        return Vocabulary(self._spellings.append(new), self.role)

    @cached_property
    def _objects(self) -> np.ndarray:
        return self.ids.to_numpy(object)

    @cached_property
    def _index_of_id(self) -> dict[Id, int]:
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    @cached_property
    def _spellings(self) -> pd.Index:
        return self.ids.astype(str)

    @cached_property
    def _index_of_composed(self) -> pd.Series:
        """Each index by its id with composed accents. Of ids that compose alike, the first stands."""
        indices = pd.Series(np.arange(len(self)), index=composed(self._spellings))
        if indices.index.is_unique:
            return indices
        return indices[~indices.index.duplicated()]

    def _check_found(self, wanted: pd.Index, found: np.ndarray) -> None:
        if not (found < 0).any():
            return
        unknown = wanted[found < 0].unique()
        shown = ", ".join(map(repr, unknown[:_MAX_IDS_SHOWN].tolist()))
        if len(unknown) > _MAX_IDS_SHOWN:
            shown += f" and {len(unknown) - _MAX_IDS_SHOWN:,} more"
        message = f"Unknown {self.role} id {shown}."

        same_spelling = self.match(unknown[:1])
        if same_spelling[0] >= 0:
            meant = self.ids[same_spelling].tolist()[0]
            kind = "text" if isinstance(meant, str) else "integers"
            message += f" Did you mean {meant!r}? These {self.role} ids are {kind}."
        raise InputError(message)


def as_index(ids: Ids) -> pd.Index:
    """One id or many as a flat index, in which a tuple is one id."""
    if isinstance(ids, pd.Series | pd.Index | np.ndarray) and ids.ndim == 1:
        index = pd.Index(ids)
        if index.dtype == "category" and not index.hasnans:
            return index.astype(index.categories.dtype)
        return index
    if isinstance(ids, Iterable) and pd.api.types.is_list_like(ids):
        return pd.Index(list(ids), tupleize_cols=False)
    return pd.Index([ids], tupleize_cols=False)


def _are_hashable(ids: pd.Index) -> bool:
    return all(map(pd.api.types.is_hashable, ids))


def _as_one_type(ids: pd.Index) -> pd.Index:
    """Whole numbers as int64, anything else as text."""
    if ids.dtype == "category":
        ids = ids.categories[ids.codes]
    ids = ids.infer_objects()
    if ids.dtype.kind in "iuf" and not ids.hasnans:
        numbers = ids.to_numpy()
        if np.all((numbers % 1 == 0) & (np.abs(numbers) < 2**63)):
            return ids.astype("int64")
    return ids.astype(str)
