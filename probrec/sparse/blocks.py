"""Cutting rows into blocks of bounded memory, and working on those in threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

_ENTRIES_PER_BLOCK = 1 << 21
_MAX_THREADS = 8

Count = TypeVar("Count", int, np.ndarray)
Part = TypeVar("Part")
Result = TypeVar("Result")


def ceil_div(numerator: Count, denominator: int) -> Count:
    return -(-numerator // denominator)


def row_blocks(rows: np.ndarray, width: int, entries: int = _ENTRIES_PER_BLOCK) -> list[np.ndarray]:
    """Split `rows` so that a block of them, each `width` long, has at most `entries` numbers."""
    size = max(1, entries // width)
    return np.split(rows, range(size, len(rows), size))


def cost_blocks(costs: np.ndarray, entries: int = _ENTRIES_PER_BLOCK) -> list[np.ndarray]:
    """Runs of positions whose costs add up to about `entries`."""
    block_of_position = np.cumsum(costs, dtype=float) // entries
    starts = np.flatnonzero(np.diff(block_of_position)) + 1
    return np.split(np.arange(len(costs)), starts)


def map_blocks(function: Callable[[Part], Result], blocks: Iterable[Part]) -> list[Result]:
    """Map on several cores, which pays because SciPy's products and NumPy's sorts release the GIL."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
    try:
        return list(pool.map(function, blocks))
    finally:
        # After an error or a Ctrl-C, the blocks that have not started are dropped.
        pool.shutdown(cancel_futures=True)
