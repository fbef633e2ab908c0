"""The mapping between raw ids and indices."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from probrec.data.ids import composed, without_point
from probrec.errors import InputError, note_unused

_SHOWN = 5
_FEW = 2000
_TEXT = pa.large_string()


class Vocabulary:
    """Distinct raw ids, all integers or all text. An id's index is its position."""

    def __init__(self, ids: Iterable[Any], role: str, is_distinct: bool = False) -> None:
        self.ids = _one_type(pd.Index(ids, tupleize_cols=False))
        self.role = role
        if not is_distinct and self.ids.has_duplicates:
            raise InputError(f"The {role} id {self.ids[self.ids.duplicated()].tolist()[0]!r} appears twice.")

    @classmethod
    def encode(cls, column: pd.Series, role: str) -> tuple["Vocabulary", np.ndarray]:
        """The column's ids in order of first appearance, and each row's index."""
        codes, distinct = pd.factorize(column)
        merged, ids = pd.factorize(_one_type(distinct))
        return cls(ids, role, True), merged.astype(np.int32)[codes]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} {self.role}s)"

    def indices(self, ids: Any) -> np.ndarray:
        """The indices of one id or many. An unknown id is an error."""
        few = [ids] if isinstance(ids, (str, int, np.integer)) else ids
        if isinstance(few, list) and len(few) <= _FEW:
            with suppress(KeyError, TypeError):
                return np.fromiter(map(self._places.__getitem__, few), np.intp, len(few))
        wanted = as_index(ids)
        if wanted.dtype == object and not all(map(pd.api.types.is_hashable, wanted)):
            raise InputError(f"Expected {self.role} ids, and not lists of them.")
        found = self.ids.get_indexer(wanted)
        if (found < 0).any() and self.ids.dtype == wanted.dtype == "str":
            found = self.match(wanted)
        if (found < 0).any():
            raise InputError(self._describe_unknown(wanted[found < 0].unique()))
        return found

    def known(self, ids: Any, what: str, may_lack_all: bool = False) -> np.ndarray:
        """As `indices`, with −1 for an unknown id, and a warning that counts those."""
        ids = ids if isinstance(ids, str | int | list) else as_index(ids)
        try:
            return self.indices(ids)
        except InputError:
            wanted = as_index(ids)
            if not all(map(pd.api.types.is_hashable, wanted)):
                raise
            found = self.match(wanted)
            if not may_lack_all and (found < 0).all():
                raise
        if len(unknown := wanted[found < 0].unique()):
            left_out, example = f"{len(unknown):,} {self.role}s {what}", unknown[:1].tolist()[0]
            note_unused(f"Left out {left_out} that the model does not know, such as {example!r}.")
        return found

    def match(self, ids: Any) -> np.ndarray:
        """Indices by spelling, so that 17 and "17.0" meet "17"; −1 where there is none."""
        wanted = _one_type(as_index(ids))
        if wanted.dtype.kind == self.ids.dtype.kind == "i":
            return self.ids.get_indexer(wanted)
        spelled = wanted.astype(str)
        found = self._spellings.get_indexer(spelled)
        if (unknown := found < 0).any():
            tidied = without_point(composed(spelled[unknown]))
            found[unknown] = self._composed.reindex(tidied, fill_value=-1)
        return found

    def take(self, rows: np.ndarray) -> Any:
        """The ids at those indices, as a frame's column."""
        if self.ids.dtype.kind == "i":
            return self.ids.values.take(rows)
        if len(rows) > _FEW:
            return self.ids.array.take(rows)
        return pd.arrays.ArrowStringArray(pa.array(self._objects[rows], _TEXT), dtype=self.ids.dtype)

    @cached_property
    def _objects(self) -> np.ndarray:
        return self.ids.to_numpy(object)

    @cached_property
    def _places(self) -> dict[Any, int]:
        """For a few ids at a time, where pandas takes longer than all the rest of a request."""
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    @cached_property
    def _spellings(self) -> pd.Index:
        return self.ids.astype(str)

    @cached_property
    def _composed(self) -> pd.Series:
        """Each index by its id in composed form, which ids that were given as they are may not have."""
        places = pd.Series(np.arange(len(self)), composed(self._spellings))
        return places if places.index.is_unique else places[~places.index.duplicated()]

    def cast(self, ids: Any) -> pd.Index:
        """Ids that came as text, in this vocabulary's own type. An unknown id is an error."""
        wanted = as_index(ids)
        found = self.match(wanted)
        if (found < 0).any():
            raise InputError(self._describe_unknown(wanted[found < 0].unique()))
        return self.ids[found]

    def used_by(self, index: np.ndarray) -> "Vocabulary":
        """Those of its ids that some rows name."""
        is_used = np.bincount(index, minlength=len(self)) > 0
        return self if is_used.all() else Vocabulary(self.ids[is_used], self.role, True)

    def extended(self, ids: pd.Index) -> "Vocabulary":
        """With those of the distinct `ids` that it lacks, at the end. Integers and text together are text."""
        if ids is self.ids:
            return self
        new = ids[self.match(ids) < 0].astype(str)
        if new.empty:
            return self
        if self.ids.dtype.kind == "i" and new.str.fullmatch(r"0|-?[1-9][0-9]{0,18}").all():
            with suppress(OverflowError, ValueError):
                return Vocabulary(self.ids.append(new.astype("int64")), self.role)
        return Vocabulary(self._spellings.append(new), self.role)

    def _describe_unknown(self, unknown: pd.Index) -> str:
        message = f"Unknown {self.role} id " + ", ".join(map(repr, unknown[:_SHOWN].tolist()))
        message += f" and {len(unknown) - _SHOWN:,} more." if len(unknown) > _SHOWN else "."
        (twin,) = self.match(unknown[:1])
        if twin >= 0:
            (known,) = self.ids[[twin]].tolist()
            kind = "text" if isinstance(known, str) else "integers"
            message += f" Did you mean {known!r}? These {self.role} ids are {kind}."
        return message


def as_index(ids: Any) -> pd.Index:
    if isinstance(ids, pd.Series | pd.Index | np.ndarray) and ids.ndim == 1:
        index = pd.Index(ids)
        return (
            index.astype(index.categories.dtype) if index.dtype == "category" and not index.hasnans else index
        )
    return pd.Index(list(ids) if pd.api.types.is_list_like(ids) else [ids], tupleize_cols=False)


def _one_type(ids: pd.Index) -> pd.Index:
    """Whole numbers as int64, anything else as text."""
    ids = ids.categories[ids.codes] if ids.dtype == "category" else ids
    ids = ids.infer_objects()
    if ids.dtype.kind in "iuf" and not ids.hasnans:
        numbers = ids.to_numpy()
        if np.all((numbers % 1 == 0) & (np.abs(numbers) < 2**63)):
            return ids.astype("int64")
    return ids.astype(str)
