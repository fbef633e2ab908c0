"""Cutting rows into blocks of bounded memory, and working on those in threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_ENTRIES_A_BLOCK = 1 << 21
_MOST_THREADS = 8


def row_blocks(rows: np.ndarray, width: int, entries: int = _ENTRIES_A_BLOCK) -> list[np.ndarray]:
    size = max(1, entries // width)
    return np.split(rows, range(size, len(rows), size))


def cost_blocks(costs: np.ndarray, entries: int = _ENTRIES_A_BLOCK) -> list[np.ndarray]:
    """Runs of positions whose costs add up to about `entries`."""
    return np.split(
        np.arange(len(costs)), np.flatnonzero(np.diff(np.cumsum(costs, dtype=float) // entries)) + 1
    )


def map_blocks(function: Callable[[Any], Any], blocks: Iterable[Any]) -> list[Any]:
    """On several cores, as SciPy's products and NumPy's sorts let other threads run."""
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        return list(pool.map(function, blocks))
    finally:
        pool.shutdown(cancel_futures=True)
