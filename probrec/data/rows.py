"""Rows of user, item, value and time: what a log and the interactions made from it have in common."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from probrec.data.context import checked, from_times
from probrec.data.times import Times
from probrec.data.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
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
        return None if self.times is None else Times(self.times, self.utc_offsets)

    def pair_keys(self) -> np.ndarray:
        """One number for each row, equal where two rows name the same pair."""
        return self.user_index.astype(np.int64) * self.n_items + self.item_index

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

        def reindexed(index: np.ndarray, old: Vocabulary, new: Vocabulary) -> np.ndarray:
            return index if new is old else new.match(old.ids).astype(np.int32)[index]

        return replace(
            self,
            users=users,
            items=items,
            user_index=reindexed(self.user_index, self.users, users),
            item_index=reindexed(self.item_index, self.items, items),
        )

    def with_times_read(self, time_format: str | None) -> Self:
        """An error if they are text that still reads in no way, or in two."""
        if self.timing is None or not self.timing.is_unread:
            return self
        times = self.timing.read(time_format)
        return replace(self, times=times.cells, utc_offsets=times.utc_offsets)

    def with_parts_of_time(self, names: Sequence[str]) -> Self:
        derived = pd.DataFrame(from_times(self.timing, names))
        return replace(
            self, context=checked(derived if self.context is None else self.context.assign(**derived))
        )

    def in_time_order(self, rows: np.ndarray, is_later: np.ndarray | None = None) -> np.ndarray:
        """These rows by time, then those that `is_later` marks, then as they stand.

        A row with no time counts as coming after all the rows above it. Order matters only within a pair.
        """
        keys = pd.DataFrame({"time": 0, "is_later": False if is_later is None else is_later, "row": rows})
        if self.timing is not None:
            times = self.timing.cells.iloc[rows].reset_index(drop=True)
            if self.timing.is_unread:
                if (times.groupby(self.pair_keys()[rows]).nunique() > 1).any():
                    times = self.timing.read().cells.iloc[rows].reset_index(drop=True)
                else:
                    times = keys["time"]
            keys["time"] = times.fillna(times.cummax().ffill()) if times.hasnans else times
        return keys.sort_values(["time", "is_later"], na_position="first", kind="stable")["row"].to_numpy()

    def to_frame(self) -> pd.DataFrame:
        columns = {
            "user": self.users.ids[self.user_index],
            "item": self.items.ids[self.item_index],
            "value": self.values,
        }
        frame = pd.DataFrame(columns if self.timing is None else {**columns, "time": self.timing.as_column()})
        return frame if self.context is None else frame.assign(**self.context)
