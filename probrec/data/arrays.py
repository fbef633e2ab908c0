"""The user's own arrays of users and items, kept with their ids so that they follow any change of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.requests import Request
from probrec.data.rows import Matrix, Rows
from probrec.data.vocabulary import Id, Vocabulary
from probrec.errors import InputError, note_unused
from probrec.sparse.csr import as_ones, taken_rows

HostArray: TypeAlias = np.ndarray | sp.csr_array
ArrayLike: TypeAlias = Matrix | pd.Series | pd.DataFrame | Mapping[Id, object] | Rows


@dataclass(frozen=True, eq=False)
class SideArray:
    owners: Vocabulary  # of its rows
    values: HostArray
    columns: Vocabulary | None = None  # of a sparse array whose columns are users or items

    def rows(self, owners: Vocabulary, name: str) -> HostArray:
        """An unknown owner gets no entries or, in a dense array, the typical row."""
        found = self.owners.match(owners.ids)
        if not isinstance(self.values, np.ndarray):
            return taken_rows(self.values, found)
        rows = self.values[found]
        is_missing = found < 0
        if is_missing.any():
            rows[is_missing] = _typical_row(self.values)
            note_unused(f"{is_missing.sum():,} {owners.role}s have no {name!r}, and get its typical value.")
        return rows

    def with_columns(self, columns: Vocabulary) -> "SideArray":
        assert self.columns is not None
        by_column = taken_rows(sp.csr_array(self.values.T), self.columns.match(columns.ids))
        return SideArray(self.owners, by_column.T.tocsr(), columns)

    def for_parts(self, owners: Vocabulary, owner_of_part: np.ndarray, parts: Vocabulary) -> "SideArray":
        """When users or items are split, each part has its owner's row, and its owner's column."""
        array = self
        if self.columns is not None and self.columns.role == parts.role:
            array = SideArray(self.owners, self.with_columns(owners).values[:, owner_of_part], parts)
        if self.owners.role == parts.role:
            array = replace(array, owners=parts, values=array.rows(owners, "array")[owner_of_part])
        return array

    def merged(self, new: "SideArray", name: str) -> "SideArray":
        """The new rows of a dense array, or the new entries of a sparse one, take the place of the old."""
        has_named_columns = self.columns is not None and new.columns is not None
        is_alike = has_named_columns or self.values.shape[1:] == new.values.shape[1:]
        if not is_alike or sp.issparse(self.values) != sp.issparse(new.values):
            raise InputError(
                f"The rows of the array {name!r} are not of the kind that the model was fitted to."
            )
        owners = self.owners.extended(new.owners.ids)
        if isinstance(self.values, np.ndarray):
            values = np.resize(self.values, (len(owners), *self.values.shape[1:]))
            values = values.astype(np.result_type(values, new.values))
            values[owners.match(new.owners.ids)] = new.values
            return SideArray(owners, values)

        old = self
        if self.columns is not None and new.columns is not None:
            columns = self.columns.extended(new.columns.ids)
            old = self.with_columns(columns)
            new = new.with_columns(columns)
        old_values = old.rows(owners, name)
        new_values = new.rows(owners, name)
        kept = old_values - old_values * as_ones(new_values)
        return SideArray(owners, kept + new_values, old.columns)

    def changed_since(self, old: "SideArray") -> pd.Index:
        """The ids whose rows are new or different, in an array that was `merged` from `old`."""
        n_old = len(old.owners)
        is_changed = np.ones(len(self.owners), bool)
        if isinstance(self.values, np.ndarray):
            is_changed[:n_old] = (self.values[:n_old] != old.values).reshape(n_old, -1).any(1)
        else:
            before = old.values.copy()
            before.resize(self.values.shape)
            is_changed = np.diff((self.values != before).indptr) > 0
        return self.owners.ids[is_changed]


Arrays: TypeAlias = Mapping[Request, SideArray]


def merged_arrays(old: Arrays, new: Arrays) -> Arrays:
    in_both = {
        key: old[key].merged(new[key], key.name) for key in old if key in new and old[key] is not new[key]
    }
    return {**old, **new, **in_both}


def side_array(name: str, given: ArrayLike, owners: Vocabulary, others: Vocabulary) -> SideArray:
    """`owners` are the data's users or items, whichever the array is of, and `others` the other side."""
    if isinstance(given, Rows):
        return _of_pairs(given, owners.role)
    if isinstance(given, Mapping):
        given = pd.Series(given)
    if isinstance(given, pd.Series | pd.DataFrame):
        return _by_id(name, given, owners)

    values = _numbers(name, given)
    if values.shape[:1] != (len(owners),):
        raise InputError(
            f"The array {name!r} has the shape {values.shape}, for {len(owners):,} {owners.role}s. "
            f"Give a row for each of data.{owners.role}s.ids, or a Series or a frame that is indexed by id."
        )
    if isinstance(values, np.ndarray):
        return SideArray(owners, values)
    columns = next((ids for ids in (owners, others) if len(ids) == values.shape[1]), None)
    return SideArray(owners, values, columns)


def link_array(name: str, given: pd.DataFrame, users: Vocabulary) -> SideArray:
    """Users × users, from rows of a user, another user, and perhaps the link's strength."""
    table = pd.DataFrame(given)
    if table.shape[1] not in (2, 3) or table.isna().any(axis=None):
        raise InputError(f"The links {name!r} need two columns of users, and perhaps a third of numbers.")
    table = table[~table.iloc[:, :2].duplicated(keep="last")]
    owners, rows = Vocabulary.encode(table.iloc[:, 0], "user")
    others, columns = Vocabulary.encode(table.iloc[:, 1], "user")
    if len(table) and (users.match(owners.ids) < 0).all():
        raise InputError(f"The links {name!r} start from no user of the data, but from {owners.ids[0]!r}.")
    strengths = _numbers(name, table.iloc[:, 2]) if table.shape[1] == 3 else np.ones(len(table))
    matrix = sp.csr_array((strengths, (rows, columns)), (len(owners), len(others)))
    return SideArray(owners, _numbers(name, matrix), others)


def _of_pairs(rows: Rows, role: str) -> SideArray:
    shape = rows.n_users, rows.n_items
    matrix = sp.csr_array((rows.values, (rows.user_index, rows.item_index)), shape)
    if role == "user":
        return SideArray(rows.users, matrix, rows.items)
    return SideArray(rows.items, matrix.T.tocsr(), rows.users)


def _by_id(name: str, table: pd.Series | pd.DataFrame, owners: Vocabulary) -> SideArray:
    has_rows_in_cells = table.ndim == 1 and table.dtype == object
    values = _numbers(name, table.tolist() if has_rows_in_cells else table.to_numpy())
    array = SideArray(Vocabulary(table.index, owners.role), values)
    missing = owners.ids[array.owners.match(owners.ids) < 0].tolist()
    if missing:
        raise InputError(
            f"The array {name!r} lacks {len(missing):,} {owners.role}s, such as {missing[0]!r}. "
            f"Index it by id, and fill the gaps: table.reindex(data.{owners.role}s.ids, fill_value=0)."
        )
    return array


def _numbers(name: str, given: object) -> HostArray:
    """Floats of 32 bits, though a dense array of whole numbers or of flags stays one, to index or mask by."""
    if sp.issparse(given):
        values = sp.csr_array(given, dtype=np.float32, copy=True)
        values.sum_duplicates()
        values.eliminate_zeros()
        numbers = values.data
    else:
        numbers = values = _dense_numbers(name, given)
    if not np.isfinite(numbers).all():
        raise InputError(f"The array {name!r} has blank or infinite values. Fill them in first.")
    return values


def _dense_numbers(name: str, given: object) -> np.ndarray:
    try:
        values = np.array(given)
        is_int32 = values.dtype.kind in "iu" and np.abs(values).max(initial=0) < 2**31
        if values.dtype.kind in "MmUS":
            raise ValueError("text and dates are no numbers")
        return values if values.dtype == bool else values.astype(np.int32 if is_int32 else np.float32)
    except (TypeError, ValueError):
        raise InputError(
            f"The array {name!r} must hold numbers. Give categories as features= or attributes=."
        ) from None


def _typical_row(values: np.ndarray) -> np.ndarray:
    """The mean or, as whole numbers may be codes, the commonest row."""
    if values.dtype.kind == "f":
        return values.mean(0)
    rows, counts = np.unique(values, axis=0, return_counts=True)
    return rows[counts.argmax()]
