"""Top-N lists in NumPy."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from probrec.serving.scorers import Scorer
from probrec.sparse.blocks import map_blocks, row_blocks

USERS_PER_CHUNK = 4096
_SCORES_PER_BLOCK = 1 << 21
_LOWEST_SCORE = np.finfo(np.float32).min

Allowed: TypeAlias = np.ndarray | sp.csr_array | None  # a mask of items, for everyone or for each user


class Lists(NamedTuple):
    """Rows of item indices, best first. A list that ran out of items is padded with −1."""

    users: np.ndarray
    items: np.ndarray
    scores: np.ndarray


class Entries(NamedTuple):
    """The entries of some lists, one list after another."""

    rows: np.ndarray
    places: np.ndarray  # in the list, from 0
    items: np.ndarray
    scores: np.ndarray


def top_n(scores: np.ndarray, n: int) -> Entries:
    """The best `n` of each row of scores, leaving out those of −∞. Ties go to the lower index."""
    n_items = scores.shape[1]
    cut = max(n_items - n, 0)
    partitioned = scores.copy()
    partitioned.partition(cut)
    thresholds = np.maximum(partitioned[:, cut, None], _LOWEST_SCORE)

    # Few scores reach their row's threshold, so only those are sorted.
    (finalists,) = (scores >= thresholds).ravel().nonzero()
    rows = finalists // n_items
    finalists = finalists[np.lexsort((-scores.take(finalists), rows))]
    places = np.arange(len(rows)) - rows.searchsorted(rows)
    is_listed = places < n
    listed = finalists[is_listed]
    return Entries(rows[is_listed], places[is_listed], listed % n_items, scores.take(listed))


def lists_on_host(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    hidden: sp.csr_array,
    allowed: Allowed,
    chunk_size: int = USERS_PER_CHUNK,
) -> Iterator[Lists]:
    def rank(block: np.ndarray) -> Lists:
        scores = np.require(scorer.scores(block), requirements="W")
        for row, start, stop in zip(scores, hidden.indptr[block], hidden.indptr[block + 1], strict=True):
            row[hidden.indices[start:stop]] = -np.inf
        if isinstance(allowed, sp.csr_array):
            scores[~allowed[block].toarray()] = -np.inf
        elif allowed is not None:
            scores[:, ~allowed] = -np.inf
        return _padded(block, top_n(scores, n), n)

    # The blocks do not depend on `chunk_size`, as a product's rounding depends on its shape.
    for start in range(0, max(len(users), 1), USERS_PER_CHUNK):
        blocks = row_blocks(users[start : start + USERS_PER_CHUNK], scorer.shape[1], _SCORES_PER_BLOCK)
        needs_threads = len(blocks) > 1 and not scorer.runs_on_device  # dense products have their own
        lists = joined(map_blocks(rank, blocks) if needs_threads else list(map(rank, blocks)))
        for first in range(0, max(len(lists.users), 1), chunk_size):
            chunk = slice(first, first + chunk_size)
            yield Lists(lists.users[chunk], lists.items[chunk], lists.scores[chunk])


def joined(parts: list[Lists]) -> Lists:
    return Lists(*map(np.concatenate, zip(*parts, strict=True)))


def _padded(users: np.ndarray, best: Entries, n: int) -> Lists:
    items = np.full((len(users), n), -1, np.int32)
    scores = np.full((len(users), n), -np.inf, np.float32)
    items[best.rows, best.places] = best.items
    scores[best.rows, best.places] = best.scores
    return Lists(users, items, scores)
