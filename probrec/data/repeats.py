"""Telling rows that were sent again from purchases that were made again.

A log grows in batches, each a file or an update. Rows with times are compared one by one. Rows with no
times are resent only if a whole earlier batch is, since any single one could be a new purchase.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from probrec.data.rows import Rows

_MIN_RUN = 10  # So many rows in the same order are no coincidence.


def already_held(rows: Rows, batch_starts: list[int], first_new: int) -> np.ndarray:
    """A mask of the rows from `first_new` on that the rows before it hold."""
    if rows.times is not None and rows.times[first_new:].notna().any():
        return _held_with_times(rows, rows.times, first_new)
    return _held_without_times(rows, _batches(batch_starts, len(rows)), first_new)


def between_files(rows: Rows, file_starts: list[int]) -> np.ndarray:
    """A mask of the rows that a file repeats from earlier ones, as overlapping exports and copies do."""
    files = _batches(file_starts, len(rows))
    if rows.times is not None:
        return _repeats_with_times(rows, rows.times, files)
    hashes = _row_hashes(rows, slice(None))
    is_repeat = np.zeros(len(rows), bool)
    for number in range(1, len(files)):
        is_repeat[files[number]] = _resent(hashes, files[number], files[:number])
    return is_repeat


def _batches(starts: list[int], n_rows: int) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([*starts, n_rows]) if start < stop]


def _held_with_times(rows: Rows, times: pd.Series, first_new: int) -> np.ndarray:
    """Of equal new rows, as many are held as came before."""
    # Only the rows that could have a new row's time and pair are hashed, since the log may be long.
    new_times = times[first_new:]
    if _are_ordered(times):
        has_new_time = times.between(new_times.min(), new_times.max())
    else:
        has_new_time = times.isin(new_times.unique())
    suspects = np.flatnonzero(has_new_time)
    pairs = rows.pair_keys()
    has_new_pair = pd.Series(pairs[suspects]).isin(pairs[first_new:])
    suspects = suspects[has_new_pair]

    is_held = np.zeros(len(rows), bool)
    is_held[suspects] = _repeated(_row_hashes(rows, suspects), batch_of_row=suspects >= first_new)
    return is_held


def _held_without_times(rows: Rows, batches: list[slice], first_new: int) -> np.ndarray:
    """A new batch may hold whole earlier batches, or be a run of rows from within the old log."""
    hashes = _row_hashes(rows, slice(None), with_times=False)
    old_bytes = hashes[:first_new].tobytes()
    is_held = np.zeros(len(rows), bool)
    for number, batch in enumerate(batches):
        if batch.start < first_new:
            continue
        if _is_run_in(hashes[batch], old_bytes):
            is_held[batch] = True
        else:
            is_held[batch] = _resent(hashes, batch, batches[:number])
    return is_held


def _repeats_with_times(rows: Rows, times: pd.Series, files: list[slice]) -> np.ndarray:
    """Parts of one log may share a row by chance, so a file must repeat most of an instant's rows."""
    starts = [file.start for file in files]
    is_repeat = np.zeros(len(rows), bool)
    suspects = _in_overlapping_files(times, starts)
    if not len(suspects):
        return is_repeat
    file_of_suspect = np.searchsorted(starts, suspects, "right")
    is_copy = _repeated(_row_hashes(rows, suspects), file_of_suspect)
    if is_copy.any():
        instants = times.iloc[suspects].array
        by_instant = pd.Series(is_copy).groupby([file_of_suspect, instants], dropna=False)
        is_repeat[suspects] = is_copy & (by_instant.transform("mean") > 0.5)
    return is_repeat


def _are_ordered(times: pd.Series) -> bool:
    """Text and blanks have no place in time."""
    return times.dtype.kind != "O" and not times.hasnans


def _in_overlapping_files(times: pd.Series, file_starts: list[int]) -> np.ndarray:
    """The rows that may lie within another file's span of time."""
    if not _are_ordered(times):
        return np.arange(len(times))
    if times.dtype.kind == "M":
        times = times.astype("int64")
    instants = times.to_numpy()
    span_starts = np.sort(np.minimum.reduceat(instants, file_starts))
    span_ends = np.sort(np.maximum.reduceat(instants, file_starts))
    if (span_starts[1:] > span_ends[:-1]).all():
        return np.zeros(0, int)
    n_started = np.searchsorted(span_starts, instants, "right")
    n_ended = np.searchsorted(span_ends, instants, "left")
    return np.flatnonzero(n_started - n_ended > 1)


def _row_hashes(rows: Rows, which: np.ndarray | slice, with_times: bool = True) -> np.ndarray:
    """A 64-bit hash of each of those rows."""
    values = rows.values[which] + np.float32(0)  # This turns −0 into 0, which hashes differently.
    columns = [rows.user_index[which], rows.item_index[which], values]
    if with_times and rows.times is not None:
        columns.append(rows.times.array[which])
    if rows.context is not None:
        columns += [cells.array[which] for _, cells in rows.context.items()]
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _repeated(hashes: np.ndarray, batch_of_row: np.ndarray) -> np.ndarray:
    """A mask of repeats. A row's nth copy in a batch is one if an earlier batch has n copies of it."""
    has_copies = np.flatnonzero(pd.Index(hashes).duplicated(keep=False))
    copies = pd.DataFrame({"hash": hashes[has_copies], "batch": batch_of_row[has_copies]})
    copies["nth"] = copies.groupby(["hash", "batch"], sort=False).cumcount()
    is_repeat = np.zeros(len(hashes), bool)
    is_repeat[has_copies] = copies.duplicated(["hash", "nth"])
    return is_repeat


def _is_run_in(hashes: np.ndarray, other_bytes: bytes) -> bool:
    """Whether these rows are many, and occur in their order among the others."""
    return len(hashes) >= _MIN_RUN and hashes.tobytes() in other_bytes


def _resent(hashes: np.ndarray, batch: slice, earlier: list[slice]) -> np.ndarray:
    """A mask of the rows of a batch with no times that make up whole earlier batches.

    One of those must be over half of it, or a long run in it. Less could be the same purchases made again.
    """
    new = hashes[batch]
    new_bytes = new.tobytes()
    is_resent = np.zeros(len(new), bool)
    for old in sorted(_with_ends_among(new, hashes, earlier), key=len, reverse=True):
        unexplained = np.flatnonzero(~is_resent)
        if len(old) > len(unexplained):
            continue
        is_credible = is_resent.any() or 2 * len(old) > len(new) or _is_run_in(old, new_bytes)
        if not is_credible:
            continue
        both = np.append(old, new[unexplained])
        is_new = np.arange(len(both)) >= len(old)
        is_copy = _repeated(both, batch_of_row=is_new)[is_new]
        if is_copy.sum() == len(old):
            is_resent[unexplained[is_copy]] = True
    return is_resent


def _with_ends_among(new: np.ndarray, hashes: np.ndarray, batches: list[slice]) -> list[np.ndarray]:
    """The hashes of each batch whose first and last rows are both in `new`. This rules out most cheaply."""
    ends = hashes[[[batch.start, batch.stop - 1] for batch in batches]]  # batches × 2
    is_among = pd.Series(ends.ravel()).isin(new).to_numpy()
    has_both = is_among.reshape(-1, 2).all(axis=1)
    return [hashes[batches[number]] for number in np.flatnonzero(has_both)]
