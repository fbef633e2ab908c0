"""Rows of user, item, value and time: what a log and the interactions made from it have in common."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from probrec.data.context import check_context, from_times, situations
from probrec.data.times import Times
from probrec.data.vocabulary import Id, Vocabulary
from probrec.errors import InputError

Matrix: TypeAlias = npt.ArrayLike | sp.sparray | sp.spmatrix


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Two vocabularies, and columns of one length. Several rows may name the same pair of user and item."""

    users: Vocabulary
    items: Vocabulary
    user_index: np.ndarray
    item_index: np.ndarray
    values: np.ndarray
    times: pd.Series | None = None  # as the `cells` of `Times`
    _: KW_ONLY
    utc_offsets: np.ndarray | None = None
    context: pd.DataFrame | None = None  # rows × dimensions

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def timing(self) -> Times | None:
        """The times together with their offsets."""
        return None if self.times is None else Times(self.times, self.utc_offsets)

    def row_fields(self) -> dict[str, Any]:
        """The arguments with which another kind of `Rows` takes over these."""
        return {field.name: getattr(self, field.name) for field in fields(Rows)}

    def check_values(self, lowest: float, highest: float) -> None:
        if lowest <= self.values.min(initial=0) and self.values.max(initial=0) <= highest:
            return
        is_valid = (self.values >= lowest) & (self.values <= highest)
        row = is_valid.argmin()
        user = self.users.ids.tolist()[self.user_index[row]]
        item = self.items.ids.tolist()[self.item_index[row]]
        raise InputError(
            f"User {user!r}, item {item!r} has the value {self.values[row]:g}. "
            f"Values must be numbers from {lowest:g} to {highest:g}, and not NaN or infinite."
        )

    def select(self, rows: np.ndarray) -> Self:
        """The rows picked by a mask or by positions. Every id keeps its index."""
        return replace(
            self,
            user_index=self.user_index[rows],
            item_index=self.item_index[rows],
            values=self.values[rows],
            times=None if self.times is None else self.times.iloc[rows].reset_index(drop=True),
            utc_offsets=None if self.utc_offsets is None else self.utc_offsets[rows],
            context=None if self.context is None else self.context.iloc[rows].reset_index(drop=True),
        )

    def with_ids(self, users: Vocabulary, items: Vocabulary) -> Self:
        """The same rows, indexed by vocabularies that hold all their ids."""
        user_index = _reindexed(self.user_index, self.users, users)
        item_index = _reindexed(self.item_index, self.items, items)
        return replace(self, users=users, items=items, user_index=user_index, item_index=item_index)

    def with_times_read(self, time_format: str | None) -> Self:
        """With any times that are still text parsed. It is an error if they read in no way, or in two."""
        if self.timing is None or not self.timing.is_unread:
            return self
        times = self.timing.read(time_format)
        return replace(self, times=times.cells, utc_offsets=times.utc_offsets)

    def with_parts_of_time(self, names: Sequence[str]) -> Self:
        """With a dimension of context for each name, such as "time:weekend"."""
        derived = from_times(self.timing, names)
        context = pd.DataFrame(derived) if self.context is None else self.context.assign(**derived)
        check_context(context)
        return replace(self, context=context)

    def pair_keys(self) -> np.ndarray:
        """One number for each row, equal where two rows name the same pair."""
        return self.user_index.astype(np.int64) * self.n_items + self.item_index

    def is_first_in_situation(self) -> np.ndarray:
        """By row, whether no row above it has its pair and its situation."""
        keys = pd.Index(self.pair_keys())
        if self.context is not None:
            keys = pd.MultiIndex.from_arrays([keys, situations(self.context).of_row])
        return ~keys.duplicated()

    def is_latest_of_pair(self) -> np.ndarray:
        """By row, whether it is the last of its pair in time."""
        keys = pd.Index(self.pair_keys())
        is_latest = ~keys.duplicated(keep=False)
        if not is_latest.all():
            repeated = self.in_time_order(np.flatnonzero(~is_latest))
            is_latest[repeated] = ~keys[repeated].duplicated(keep="last")
        return is_latest

    def in_time_order(self, rows: np.ndarray, is_later: np.ndarray | None = None) -> np.ndarray:
        """These rows by time, then those that `is_later` marks, then as they stand.

        A row with no time counts as coming after all the rows above it. Order matters only within a pair.
        """
        keys = pd.DataFrame({"row": rows, "time": 0, "is_later": False})
        if is_later is not None:
            keys["is_later"] = is_later
        times = self._sortable_times(rows)
        if times is not None:
            if times.hasnans:
                latest_so_far = times.cummax().ffill()
                times = times.fillna(latest_so_far)
            keys["time"] = times
        ordered = keys.sort_values(["time", "is_later"], na_position="first", kind="stable")
        return ordered["row"].to_numpy()

    def _sortable_times(self, rows: np.ndarray) -> pd.Series | None:
        """Parsing text may fail, so it is left alone, and this is None, unless some pair has two times."""
        timing = self.timing
        if timing is None:
            return None
        if timing.is_unread:
            times_per_pair = timing.cells.iloc[rows].groupby(self.pair_keys()[rows]).nunique()
            if (times_per_pair <= 1).all():
                return None
            timing = timing.read()
        return timing.cells.iloc[rows].reset_index(drop=True)

    def to_frame(self) -> pd.DataFrame:
        """The columns user, item and value, and then any time and context."""
        columns = {
            "user": self.users.ids[self.user_index],
            "item": self.items.ids[self.item_index],
            "value": self.values,
        }
        if self.timing is not None:
            columns["time"] = self.timing.as_column()
        frame = pd.DataFrame(columns)
        return frame if self.context is None else frame.assign(**self.context)


def rows_of_matrix(matrix: Matrix, users: Iterable[Id] | None, items: Iterable[Id] | None) -> Rows:
    """A row for each stored entry of users × items. Without ids, they are numbered from 0."""
    entries = sp.coo_array(matrix)
    if entries.ndim != 2:
        raise InputError(f"Expected a users × items matrix, not the shape {entries.shape}.")
    n_users, n_items = entries.shape
    user_ids = Vocabulary(range(n_users) if users is None else users, "user")
    item_ids = Vocabulary(range(n_items) if items is None else items, "item")
    if len(user_ids) != n_users or len(item_ids) != n_items:
        raise InputError(
            f"{len(user_ids)} user ids and {len(item_ids)} item ids do not fit the shape {entries.shape}."
        )
    return Rows(
        users=user_ids,
        items=item_ids,
        user_index=entries.row.astype(np.int32),
        item_index=entries.col.astype(np.int32),
        values=entries.data.astype(np.float32),
    )


def _reindexed(index: np.ndarray, old: Vocabulary, new: Vocabulary) -> np.ndarray:
    if new is old:
        return index
    new_of_old = new.match(old.ids).astype(np.int32)
    return new_of_old[index]
