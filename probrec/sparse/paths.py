"""Sums over the paths of a bipartite graph, from a block of rows at a time."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import map_blocks, row_blocks

MAX_PATH_LENGTH = 21


def edge_weights(values: sp.csr_array, by_degree: bool) -> sp.csr_array:
    """The values over their maximum or, `by_degree`, over the geometric mean of their two ends' degrees."""
    if not by_degree:
        # These weights need float64, because their long paths add up to huge sums.
        return values.astype(float) / values.data.max()
    row_scales = _inverse_sqrt(values.sum(axis=1))
    column_scales = _inverse_sqrt(values.sum(axis=0))
    return values.multiply(row_scales[:, None]).multiply(column_scales).tocsr()


def _inverse_sqrt(degrees: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.maximum(degrees, np.float32(1e-30)))


class Paths:
    """The paths that start at a row of `edges`. Even lengths end at rows, and odd ones at columns."""

    def __init__(self, edges: sp.csr_array) -> None:
        self.edges = edges
        self._transposed = edges.T.tocsr()

    def sums(self, rows: np.ndarray, length: int, damping: float | None) -> np.ndarray | sp.csr_array:
        """The weight of the paths from these rows to each end: rows × ends, and sparse for a length of 2.

        A path weighs the product of its edges. With `damping`, the shorter lengths down to 2 or 3 count too,
        and each two further edges multiply a path's weight by it.
        """
        if length == 2:
            return self.edges[rows] @ self._transposed
        if not damping:
            longest = next(sums for step, sums in self._walk(rows, length) if step == length)
            return longest.T
        damped = (
            damping ** (step // 2 - 1) * sums
            for step, sums in self._walk(rows, length)
            if step % 2 == length % 2
        )
        total = next(damped)
        for sums in damped:
            total += sums
        return total.T

    def full_length(self, odd: bool) -> int:
        """The first odd or even length at which paths join all the pairs that they ever will.

        It is at most `MAX_PATH_LENGTH`.
        """
        lengths = range(3 if odd else 2, MAX_PATH_LENGTH + 1, 2)

        def block_length(rows: np.ndarray) -> int:
            joined_before = -1
            for length, sums in self._walk(rows, MAX_PATH_LENGTH):
                if length not in lengths:
                    continue
                joined = int(np.count_nonzero(sums))
                if joined == joined_before:
                    return length - 2
                joined_before = joined
                # The walk goes on from this array, so scaling it in place keeps the sums in range.
                sums /= np.maximum(sums.max(0), 1e-300)
            return lengths[-1]

        return max(map_blocks(block_length, self.dense_blocks()))

    def dense_blocks(self) -> list[np.ndarray]:
        """Blocks of rows whose dense sums take a bounded memory."""
        return row_blocks(np.arange(self.edges.shape[0]), max(self.edges.shape))

    def _walk(self, rows: np.ndarray, max_length: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each length from 2 to `max_length`, with its sums as ends × rows."""
        sums = (self.edges[rows] @ self._transposed).T.toarray(order="C")
        yield 2, sums
        for length in range(3, max_length + 1):
            last_edges = self._transposed if length % 2 else self.edges
            sums = last_edges @ sums
            yield length, sums
