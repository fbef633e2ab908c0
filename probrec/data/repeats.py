"""Telling rows that were sent again from purchases that were made again."""

from itertools import pairwise

import numpy as np
import pandas as pd

from probrec.data.rows import Rows

_SURE_RUN = 10  # so many rows in the same order are no coincidence


def already_held(rows: Rows, batch_starts: list[int], first_new: int) -> np.ndarray:
    """A mask of the rows from `first_new` on that the rows before it hold.

    Of equal rows with a time, as many are held as came before. Rows with none are told by their batches.
    """
    is_held = np.zeros(len(rows), bool)
    has_time = is_held if rows.times is None else rows.times.notna().to_numpy()
    if has_time[first_new:].any():
        assert rows.times is not None
        new_times = rows.times[first_new:]
        if rows.times.dtype.kind == "O" or not has_time.all():
            suspects = np.flatnonzero(rows.times.isin(new_times.unique()))
        else:
            suspects = np.flatnonzero(rows.times.between(new_times.min(), new_times.max()))
        pairs = rows.pair_keys()
        suspects = suspects[pd.Series(pairs[suspects]).isin(pairs[first_new:])]
        is_held[suspects] = _repeated(_row_keys(rows, suspects), suspects >= first_new)
        return is_held

    keys = _row_keys(rows, slice(None), with_times=False)
    batches = _batches(batch_starts, len(rows))
    held = keys[:first_new].tobytes()
    for number, batch in enumerate(batches):
        if batch.start >= first_new:
            is_held[batch] = _resent(keys, batch, batches[:number])
            if len(keys[batch]) >= _SURE_RUN and keys[batch].tobytes() in held:
                is_held[batch] = True
    return is_held


def between_files(rows: Rows, file_starts: list[int]) -> np.ndarray:
    """A mask of the rows that a file repeats from earlier ones, as overlapping exports and copies do.

    Parts of one log may share a row by chance. So with times, a file must repeat most of an instant's rows.
    """
    files = _batches(file_starts, len(rows))
    is_repeat = np.zeros(len(rows), bool)
    if rows.times is None:
        keys = _row_keys(rows, slice(None))
        for number, file in enumerate(files[1:], 1):
            is_repeat[file] = _resent(keys, file, files[:number])
        return is_repeat

    suspects = _in_overlapping_files(rows.times, files)
    if not len(suspects):
        return is_repeat
    numbers = np.searchsorted([file.start for file in files], suspects, "right")
    found = _repeated(_row_keys(rows, suspects), numbers)
    if found.any():
        instants = rows.times.iloc[suspects].array
        shares = pd.Series(found).groupby([numbers, instants], dropna=False).transform("mean")
        is_repeat[suspects] = found & (shares > 0.5)
    return is_repeat


def _batches(starts: list[int], size: int) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([*starts, size]) if start < stop]


def _in_overlapping_files(times: pd.Series, files: list[slice]) -> np.ndarray:
    """The rows that lie within another file's span of time."""
    if times.dtype.kind == "O" or times.hasnans:
        return np.arange(len(times))
    instants, starts = (
        times.array.asi8 if times.dtype.kind == "M" else times.to_numpy(),
        [x.start for x in files],
    )
    firsts, lasts = (
        np.sort(np.minimum.reduceat(instants, starts)),
        np.sort(np.maximum.reduceat(instants, starts)),
    )
    if (firsts[1:] > lasts[:-1]).all():
        return np.zeros(0, int)
    spans = np.searchsorted(firsts, instants, "right") - np.searchsorted(lasts, instants, "left")
    return np.flatnonzero(spans > 1)


def _row_keys(rows: Rows, which: np.ndarray | slice, with_times: bool = True) -> np.ndarray:
    """A 64-bit hash of each row."""
    columns = [rows.user_index[which], rows.item_index[which], rows.values[which] + np.float32(0)]
    if with_times and rows.times is not None:
        columns.append(rows.times.array[which])
    if rows.context is not None:
        columns += [cells.array[which] for _, cells in rows.context.items()]
    return pd.util.hash_pandas_object(
        pd.DataFrame(dict(enumerate(columns)), copy=False), index=False
    ).to_numpy()


def _repeated(keys: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """A row's nth copy in a batch is a repeat if an earlier batch has n copies of it."""
    shared = np.flatnonzero(pd.Index(keys).duplicated(keep=False))
    copies = pd.DataFrame({"key": keys[shared], "batch": batches[shared]})
    copies["number"] = copies.groupby(["key", "batch"], sort=False).cumcount()
    is_repeat = np.zeros(len(keys), bool)
    is_repeat[shared] = copies.duplicated(["key", "number"])
    return is_repeat


def _resent(keys: np.ndarray, new: slice, earlier: list[slice]) -> np.ndarray:
    """Of a batch with no times, the rows of the earlier batches that it holds whole.

    One of those must be over half of it, or a long run in it. Less could be the same purchases made again.
    """
    own = keys[new]
    is_resent, is_proven = np.zeros(len(own), bool), False
    ends = pd.Series(keys[[[batch.start, batch.stop - 1] for batch in earlier]].ravel())
    has_ends = ends.isin(own).to_numpy().reshape(-1, 2).all(1)
    suspects = [keys[batch] for batch, is_suspect in zip(earlier, has_ends, strict=True) if is_suspect]
    for batch in sorted(suspects, key=len, reverse=True):
        left = np.flatnonzero(~is_resent)
        if len(batch) > len(left):
            continue
        is_evidence = 2 * len(batch) > len(own) or (
            len(batch) >= _SURE_RUN and batch.tobytes() in own.tobytes()
        )
        if is_proven or is_evidence:
            both = np.append(batch, own[left])
            found = _repeated(both, np.arange(len(both)) >= len(batch))[len(batch) :]
            if found.sum() == len(batch):
                is_resent[left[found]], is_proven = True, True
    return is_resent
