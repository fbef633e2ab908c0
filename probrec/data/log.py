"""The log as it was read, returns and all. A fit keeps it, and an update merges more into it."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data import repeats, times
from probrec.data.notes import tally
from probrec.data.rows import Rows
from probrec.data.times import Times
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

_ROUNDING = 1e-6  # of a purchase, which is all that is left when returns of float32 parts cancel it


@dataclass(frozen=True, eq=False, repr=False)
class Log(Rows):
    """Its values may be negative. Its ids are its own, and include those that only return things."""

    batch_starts: list[int] = field(default_factory=lambda: [0])  # the first row of each file or update

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(**{part.name: getattr(rows, part.name) for part in fields(Rows)})

    @classmethod
    def from_matrix(cls, users: Vocabulary, items: Vocabulary, matrix: sp.csr_array) -> Self:
        """A row for each pair, with no time."""
        pairs = matrix.tocoo()
        return cls(users, items, pairs.row.astype(np.int32), pairs.col.astype(np.int32), pairs.data)

    def select(self, rows: np.ndarray) -> Self:
        """By a mask."""
        starts = np.searchsorted(np.flatnonzero(rows), self.batch_starts)
        return replace(super().select(rows), batch_starts=np.unique(starts).tolist())

    def netted(self) -> Self:
        """Each return cancels the latest purchases of its pair that are not after it."""
        if self.values.min(initial=0) >= 0:
            return self
        rows, kept, _ = self._netting
        values = self.values.copy()
        values[rows] = np.where(kept > _ROUNDING * np.abs(values[rows]), kept, -1)
        return replace(self, values=values).select(values >= 0)

    def describe_returns(self, first_row: int = 0) -> list[str]:
        if self.values[first_row:].min(initial=0) >= 0:
            return []
        rows, _, held_before = self._netting
        is_return = (self.values[rows] < 0) & (rows >= first_row)
        netted = int(np.count_nonzero(is_return & (held_before > 0)))
        return tally(
            {"returns netted": netted, "returns of no earlier purchase": int(is_return.sum()) - netted}
        )

    @cached_property
    def _netting(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of the pairs that have returns, what is kept of each, and what was held before it."""
        keys, is_return = self.pair_keys(), self.values < 0
        rows = np.flatnonzero(pd.Series(keys, copy=False).isin(keys[is_return]))
        rows = self.in_time_order(rows, is_later=is_return[rows])
        amounts, pairs = pd.Series(self.values[rows], dtype=float), keys[rows]
        after = amounts.groupby(pairs).cumsum()
        before = after - amounts
        least_since = after[::-1].groupby(pairs[::-1]).cummin()[::-1]
        least_until = before.groupby(pairs).cummin()
        return rows, (least_since - before).to_numpy(), (before - least_until).to_numpy()

    def without_overlaps(self) -> Self:
        """Less the rows that one file repeats from an earlier one."""
        if len(self.batch_starts) < 2:
            return self
        is_repeat = repeats.between_files(self, self.batch_starts)
        return self.select(~is_repeat) if is_repeat.any() else self

    def merged(self, new: Self, time_format: str | None, spelling: str | None) -> tuple[Self, str | None]:
        """With the rows of `new` that it does not hold yet. Also the spelling of the times, if known."""
        if not len(new):
            return self, spelling
        users, items = self.users.extended(new.users.ids), self.items.extended(new.items.ids)
        new = new.with_ids(users, items)
        timing = _joined_times(self, new, time_format, spelling)
        whole = replace(
            self,
            users=users,
            items=items,
            user_index=np.append(self.user_index, new.user_index),
            item_index=np.append(self.item_index, new.item_index),
            values=np.append(self.values, new.values),
            times=timing and timing.cells,
            utc_offsets=timing and timing.utc_offsets,
            context=_joined_context(self, new),
            batch_starts=sorted({*self.batch_starts, *(len(self) + start for start in new.batch_starts)}),
        )
        is_held = repeats.already_held(whole, whole.batch_starts, len(self))
        return whole.select(~is_held) if is_held.any() else whole, spelling or (timing and timing.spelling)


def _joined_times(old: Log, new: Log, time_format: str | None, spelling: str | None) -> Times | None:
    """Later rows may settle how the earlier ones are spelled."""
    if old.timing is None and new.timing is None:
        return None
    parts = [log.timing or Times(pd.Series(np.nan, range(len(log)))) for log in (old, new)]
    if not all(part.is_unread or part.cells.isna().all() for part in parts):
        return times.joined([part.read(time_format, spelling) for part in parts])
    text = times.joined(parts)
    try:
        return text.read(time_format, spelling)
    except InputError:
        return text


def _joined_context(old: Log, new: Log) -> pd.DataFrame | None:
    if old.context is None:
        return None
    if absent := [name for name in old.context if new.context is None or name not in new.context]:
        raise InputError(f"These rows lack the context column {absent[0]!r}, which the training rows had.")
    assert new.context is not None
    return pd.concat([old.context, new.context[list(old.context)]], ignore_index=True).astype("category")
