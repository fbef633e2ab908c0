"""The log as it was read, returns and all. A fit keeps it, and an update merges more into it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data import repeats, times
from probrec.data.notes import tally
from probrec.data.rows import Rows
from probrec.data.times import Times
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

# Returns in parts may leave this share of a purchase that they cancel, since the values are float32.
_ROUNDING_SHARE = 1e-6


class _Netting(NamedTuple):
    rows: np.ndarray  # those of the pairs that have returns, in order of time
    kept: np.ndarray  # what later returns leave of each row; negative for a return
    held_before: np.ndarray  # how much of the item the user had just before each row


@dataclass(frozen=True, eq=False, repr=False)
class Log(Rows):
    """Rows in which a negative value is a return. Its ids include those that occur only in returns."""

    batch_starts: list[int] = field(default_factory=lambda: [0])  # the first row of each file or update

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(**rows.row_fields())

    @classmethod
    def from_matrix(cls, users: Vocabulary, items: Vocabulary, matrix: sp.csr_array) -> Self:
        """A row for each pair, with no time."""
        pairs = matrix.tocoo()
        return cls(users, items, pairs.row.astype(np.int32), pairs.col.astype(np.int32), pairs.data)

    @property
    def has_returns(self) -> bool:
        return bool(self.values.min(initial=0) < 0)

    def select(self, rows: np.ndarray) -> Self:
        """The rows picked by a mask. Positions will not do, since the batches must keep their order."""
        starts = np.searchsorted(np.flatnonzero(rows), self.batch_starts)
        return replace(super().select(rows), batch_starts=np.unique(starts).tolist())

    def netted(self) -> Self:
        """Each return cancels the latest purchases of its pair that are not after it."""
        if not self.has_returns:
            return self
        netting = self._netting
        is_left = netting.kept > _ROUNDING_SHARE * np.abs(self.values[netting.rows])
        values = self.values.copy()
        values[netting.rows] = np.where(is_left, netting.kept, -1)
        return replace(self, values=values).select(values >= 0)

    def describe_returns(self, first_row: int = 0) -> list[str]:
        """Notes on the returns from that row on."""
        if self.values[first_row:].min(initial=0) >= 0:
            return []
        netting = self._netting
        is_return = (self.values[netting.rows] < 0) & (netting.rows >= first_row)
        was_held = netting.held_before > 0
        counts = {
            "returns netted": np.count_nonzero(is_return & was_held),
            "returns of no earlier purchase": np.count_nonzero(is_return & ~was_held),
        }
        return tally(counts)

    @cached_property
    def _netting(self) -> _Netting:
        """Both figures follow from a pair's running balance, with no loop over its rows.

        A purchase is kept as far as the balance never again falls below where the purchase raised it. The
        user holds as much as the balance has risen since its lowest point.
        """
        keys = self.pair_keys()
        is_return = self.values < 0
        rows = np.flatnonzero(pd.Series(keys, copy=False).isin(keys[is_return]))
        rows = self.in_time_order(rows, is_later=is_return[rows])
        pairs = keys[rows]
        amounts = pd.Series(self.values[rows], dtype=float)

        balance_after = amounts.groupby(pairs).cumsum()
        balance_before = balance_after - amounts
        lowest_later = balance_after[::-1].groupby(pairs[::-1]).cummin()[::-1]
        lowest_earlier = balance_before.groupby(pairs).cummin()
        kept = lowest_later - balance_before
        held_before = balance_before - lowest_earlier
        return _Netting(rows, kept.to_numpy(), held_before.to_numpy())

    def without_overlaps(self) -> Self:
        """Less the rows that one file repeats from an earlier one."""
        if len(self.batch_starts) < 2:
            return self
        return self._without(repeats.between_files(self, self.batch_starts))

    def merged(self, new: Self, time_format: str | None, spelling: str | None) -> tuple[Self, str | None]:
        """This log with the rows of `new` that it does not hold yet, and the times' spelling, if known."""
        if not len(new):
            return self, spelling
        users = self.users.extended(new.users.ids)
        items = self.items.extended(new.items.ids)
        new = new.with_ids(users, items)
        timing = _joined_times(self, new, time_format, spelling)
        new_starts = [len(self) + start for start in new.batch_starts]
        whole = replace(
            self,
            users=users,
            items=items,
            user_index=np.append(self.user_index, new.user_index),
            item_index=np.append(self.item_index, new.item_index),
            values=np.append(self.values, new.values),
            times=None if timing is None else timing.cells,
            utc_offsets=None if timing is None else timing.utc_offsets,
            context=_joined_context(self, new),
            batch_starts=sorted({*self.batch_starts, *new_starts}),
        )
        if not spelling and timing is not None:
            spelling = timing.spelling
        is_held = repeats.already_held(whole, whole.batch_starts, first_new=len(self))
        return whole._without(is_held), spelling

    def _without(self, is_dropped: np.ndarray) -> Self:
        return self.select(~is_dropped) if is_dropped.any() else self


def _joined_times(old: Log, new: Log, time_format: str | None, spelling: str | None) -> Times | None:
    if old.timing is None and new.timing is None:
        return None
    parts = [_times_or_blanks(old), _times_or_blanks(new)]
    is_all_text = all(part.is_unread or part.is_blank for part in parts)
    if not is_all_text:
        return times.joined([part.read(time_format, spelling) for part in parts])
    # The text is read as one, because the later rows may settle how the earlier ones are spelled.
    text = times.joined(parts)
    try:
        return text.read(time_format, spelling)
    except InputError:
        return text


def _times_or_blanks(log: Log) -> Times:
    if log.timing is None:
        return Times(pd.Series(np.nan, index=range(len(log))))
    return log.timing


def _joined_context(old: Log, new: Log) -> pd.DataFrame | None:
    if old.context is None:
        return None
    new_context = pd.DataFrame() if new.context is None else new.context
    for name in old.context:
        if name not in new_context:
            raise InputError(f"These rows lack the context column {name!r}, which the training rows had.")
    both = pd.concat([old.context, new_context[list(old.context)]], ignore_index=True)
    return both.astype("category")
