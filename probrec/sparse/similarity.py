"""Similarities between the rows of a sparse matrix, a block of rows at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import cost_blocks, map_blocks, row_blocks
from probrec.sparse.csr import as_ones, entry_rows, row_means, with_data

SIMILARITIES = ("cosine", "pearson", "adjusted-cosine")


def overlap_blocks(matrix: sp.csr_array) -> list[np.ndarray]:
    """For a sparse product with the transpose, whose size follows the rows that overlap."""
    ones = as_ones(matrix)
    return cost_blocks(np.minimum(ones @ ones.sum(axis=0), matrix.shape[0]))


def nearest(
    similarities: Callable[[np.ndarray], Any], blocks: list[np.ndarray], count: int, itself: bool = False
) -> sp.csr_array:
    """Each row's largest positive similarities, to other rows or also to `itself`."""

    def pruned(rows: np.ndarray) -> sp.csr_array:
        block = similarities(rows)
        if sp.issparse(block):
            block.data *= itself or rows[entry_rows(block)] != block.indices
            for row in np.flatnonzero(np.diff(block.indptr) > count):
                found = block.data[block.indptr[row] : block.indptr[row + 1]]
                found[np.argpartition(found, -count)[:-count]] = 0
        else:
            block = np.ascontiguousarray(block)
            block[np.arange(len(rows)), rows] *= itself
            best = np.argpartition(block, -min(count, block.shape[1]))[:, -count:]
            starts = np.arange(0, best.size + 1, best.shape[1])
            block = sp.csr_array(
                (np.take_along_axis(block, best, 1).ravel(), best.ravel(), starts), block.shape
            )
        block.data = np.maximum(block.data, 0)
        block.eliminate_zeros()
        return block.copy()  # which frees the room of the zeros

    return sp.vstack(map_blocks(pruned, blocks), format="csr")


class Similarities:
    """Pearson's is over the columns that two rows share. The adjusted cosine centres the columns."""

    def __init__(self, matrix: sp.csr_array, kind: str, shrinkage: float) -> None:
        self._kind, self._shrinkage, centres = kind, np.float32(shrinkage), np.zeros(1, np.float32)
        if kind == "adjusted-cosine":
            centres = row_means(matrix.T.tocsr())[matrix.indices]
        elif kind == "pearson":  # it changes nothing but the rounding
            centres = np.round(row_means(matrix))[entry_rows(matrix)]
        values = with_data(matrix, matrix.data - centres)
        self._powers = as_ones(matrix), values, with_data(matrix, values.data**2)
        self._transposed = [x.T.tocsr() for x in self._powers]
        self._lengths = np.sqrt(self._powers[2].sum(axis=1))

    def blocks(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        return row_blocks(np.arange(len(self._lengths)) if rows is None else rows, len(self._lengths))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """To every row but themselves."""
        own = [x[rows] for x in self._powers]

        def sums(mine: int, other: int) -> np.ndarray:
            """Of x^mine y^other over the shared columns."""
            return (own[mine] @ self._transposed[other]).toarray()

        shared = sums(0, 0) if self._shrinkage or self._kind == "pearson" else np.float32(1)
        if self._kind == "pearson":
            x, y = sums(1, 0), sums(0, 1)
            products = shared * sums(1, 1) - x * y
            spreads = [shared * squares for squares in (sums(2, 0), sums(0, 2))]
            scales = np.sqrt(_beyond_rounding(spreads[0], x * x) * _beyond_rounding(spreads[1], y * y))
        else:
            products, scales = sums(1, 1), self._lengths[rows, None] * self._lengths
        found = np.divide(products, scales, out=np.zeros_like(products), where=scales > 0)
        if self._shrinkage:
            found *= shared / (shared + self._shrinkage)
        found[np.arange(len(rows)), rows] = 0
        return found


def overlap_cosines(matrix: sp.csr_array, shrinkage: float) -> Callable[[np.ndarray], sp.csr_array]:
    """The cosines of 0/1 rows, in sparse blocks."""
    ones, lengths = as_ones(matrix), np.sqrt(np.diff(matrix.indptr), dtype=np.float32)
    transposed = ones.T.tocsr()

    def of(rows: np.ndarray) -> sp.csr_array:
        block = ones[rows] @ transposed
        if shrinkage:
            block.data *= block.data / (block.data + np.float32(shrinkage))
        block.data /= np.repeat(lengths[rows], np.diff(block.indptr)) * lengths[block.indices]
        return block

    return of


def _beyond_rounding(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return (larger - smaller) * (larger - smaller > np.float32(1e-5) * larger)
