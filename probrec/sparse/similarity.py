"""Similarities between the rows of a sparse matrix, a block of rows at a time."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import cost_blocks, map_blocks, row_blocks
from probrec.sparse.csr import as_ones, entry_rows, row_means, with_data

SIMILARITIES = ("cosine", "pearson", "adjusted-cosine")

_RELATIVE_ROUNDING = np.float32(1e-5)


class Similarities:
    """One of `SIMILARITIES`, in dense blocks.

    Pearson's is over the columns that two rows share. The adjusted cosine centres the columns first.
    `shrinkage` multiplies each by shared / (shared + shrinkage), where shared counts those columns.
    """

    def __init__(self, matrix: sp.csr_array, kind: str, shrinkage: float) -> None:
        self._kind = kind
        self._shrinkage = np.float32(shrinkage)
        values = with_data(matrix, matrix.data - _centres(matrix, kind))
        squares = with_data(matrix, values.data**2)
        self._powers = [as_ones(matrix), values, squares]
        self._transposed_powers = [power.T.tocsr() for power in self._powers]
        self._norms = np.sqrt(squares.sum(axis=1))

    def blocks(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        """Blocks of these rows, or of all, whose similarities take a bounded memory."""
        n_rows = len(self._norms)
        return row_blocks(np.arange(n_rows) if rows is None else rows, n_rows)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """These rows × all rows. A row's similarity to itself is 0."""
        block_powers = [power[rows] for power in self._powers]

        def moment(x_power: int, y_power: int) -> np.ndarray:
            """Σ x^x_power · y^y_power over the columns that a row x of the block shares with a row y."""
            return (block_powers[x_power] @ self._transposed_powers[y_power]).toarray()

        count_shared = cache(partial(moment, 0, 0))
        if self._kind == "pearson":
            similarities = _pearson(moment, count_shared())
        else:
            similarities = _divide_or_zero(moment(1, 1), self._norms[rows, None] * self._norms)
        if self._shrinkage:
            shared = count_shared()
            similarities *= shared / (shared + self._shrinkage)
        similarities[np.arange(len(rows)), rows] = 0
        return similarities


def _centres(matrix: sp.csr_array, kind: str) -> np.ndarray:
    """What to subtract from each entry."""
    if kind == "adjusted-cosine":
        column_means = row_means(matrix.T.tocsr())
        return column_means[matrix.indices]
    if kind == "pearson":
        # Shifting a row leaves its correlations as they are, and lessens their rounding errors.
        return np.round(row_means(matrix))[entry_rows(matrix)]
    return np.zeros(1, np.float32)


def _pearson(moment: Callable[[int, int], np.ndarray], shared: np.ndarray) -> np.ndarray:
    """The covariance and the variances are each shared² times too large, which cancels."""
    sum_x = moment(1, 0)
    sum_y = moment(0, 1)
    covariance = shared * moment(1, 1) - sum_x * sum_y
    variance_x = _difference_beyond_rounding(shared * moment(2, 0), sum_x * sum_x)
    variance_y = _difference_beyond_rounding(shared * moment(0, 2), sum_y * sum_y)
    return _divide_or_zero(covariance, np.sqrt(variance_x * variance_y))


def _difference_beyond_rounding(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """The difference, or 0 where rounding could explain it."""
    difference = larger - smaller
    return difference * (difference > _RELATIVE_ROUNDING * larger)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


class OverlapCosines:
    """The cosines of any rows with those of `matrix`, as 0/1 vectors. They stay sparse."""

    def __init__(self, matrix: sp.csr_array, shrinkage: float) -> None:
        self._transposed = as_ones(matrix).T.tocsr()
        self._norms = _norms_as_ones(matrix)
        self._shrinkage = np.float32(shrinkage)

    def __call__(self, rows: sp.csr_array) -> sp.csr_array:
        cosines = as_ones(rows) @ self._transposed
        if self._shrinkage:
            cosines.data *= cosines.data / (cosines.data + self._shrinkage)
        row_norms = np.repeat(_norms_as_ones(rows), np.diff(cosines.indptr))
        cosines.data /= row_norms * self._norms[cosines.indices]
        return cosines


def _norms_as_ones(matrix: sp.csr_array) -> np.ndarray:
    return np.sqrt(np.diff(matrix.indptr), dtype=np.float32)


def overlap_blocks(matrix: sp.csr_array) -> list[np.ndarray]:
    """Blocks of rows whose sparse product with the transpose takes a bounded memory."""
    ones = as_ones(matrix)
    max_overlapping_rows = np.minimum(ones @ ones.sum(axis=0), matrix.shape[0])
    return cost_blocks(max_overlapping_rows)


def nearest(
    similarities: Callable[[np.ndarray], np.ndarray | sp.csr_array],
    blocks: list[np.ndarray],
    count: int,
    itself: bool = False,
) -> sp.csr_array:
    """Each row's `count` largest positive similarities, to other rows or also to `itself`."""

    def block_neighbours(rows: np.ndarray) -> sp.csr_array:
        block = similarities(rows)
        if isinstance(block, np.ndarray):
            largest = _largest_of_dense(block, rows, count, itself)
        else:
            largest = _largest_of_sparse(block, rows, count, itself)
        largest.data = np.maximum(largest.data, 0)
        largest.eliminate_zeros()
        return largest.copy()  # The copy frees the room that the zeros took.

    return sp.vstack(map_blocks(block_neighbours, blocks), format="csr")


def _largest_of_dense(block: np.ndarray, rows: np.ndarray, count: int, itself: bool) -> sp.csr_array:
    block = np.ascontiguousarray(block)
    if not itself:
        block[np.arange(len(rows)), rows] = 0
    count = min(count, block.shape[1])
    columns = np.argpartition(block, -count)[:, -count:]
    values = np.take_along_axis(block, columns, 1)
    indptr = np.arange(0, columns.size + 1, count)
    return sp.csr_array((values.ravel(), columns.ravel(), indptr), block.shape)


def _largest_of_sparse(block: sp.csr_array, rows: np.ndarray, count: int, itself: bool) -> sp.csr_array:
    """Set the other entries to 0, in place."""
    if not itself:
        block.data[rows[entry_rows(block)] == block.indices] = 0
    for row in np.flatnonzero(np.diff(block.indptr) > count):
        values = block.data[block.indptr[row] : block.indptr[row + 1]]
        smallest = np.argpartition(values, -count)[:-count]
        values[smallest] = 0
    return block
