"""Similarities between the rows of a sparse matrix, a block of rows at a time."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

SIMILARITIES = ("cosine", "pearson", "adjusted-cosine")
_ENTRIES_A_BLOCK = 1 << 22


def with_data(matrix: sp.csr_array, data: np.ndarray) -> sp.csr_array:
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def as_ones(matrix: sp.csr_array) -> sp.csr_array:
    return with_data(matrix, np.ones(matrix.nnz, np.float32))


def row_means(matrix: sp.csr_array) -> np.ndarray:
    """Of the stored entries. A row with none has the mean of all."""
    sizes = np.diff(matrix.indptr)
    return np.where(
        sizes, matrix.sum(axis=1, dtype=float) / np.maximum(sizes, 1), matrix.data.mean(dtype=float)
    ).astype(np.float32)


def row_blocks(rows: np.ndarray, width: int, entries: int = _ENTRIES_A_BLOCK) -> list[np.ndarray]:
    size = max(1, entries // width)
    return np.split(rows, range(size, len(rows), size))


def similarities(
    matrix: sp.csr_array, kind: str, shrinkage: float, rows: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(Some of `rows`, their similarity to every row but themselves).

    Pearson's is over the columns that two rows share. The adjusted cosine first takes off the columns' means.
    """
    ones, centres = as_ones(matrix), np.zeros(1, np.float32)
    if kind == "adjusted-cosine":
        centres = row_means(matrix.T.tocsr())[matrix.indices]
    elif kind == "pearson":  # it changes nothing but the rounding
        centres = np.repeat(np.round(row_means(matrix)), np.diff(matrix.indptr))
    values = with_data(matrix, matrix.data - centres)
    powers = ones, values, with_data(matrix, values.data**2)
    transposed = [x.T.tocsr() for x in powers]
    lengths = np.sqrt(powers[2].sum(axis=1))

    for block in row_blocks(np.arange(matrix.shape[0]) if rows is None else rows, matrix.shape[0]):

        def sums(own: int, other: int, block: np.ndarray = block) -> np.ndarray:
            """Of x^own y^other over the shared columns."""
            return (powers[own][block] @ transposed[other]).toarray()

        shared = sums(0, 0) if shrinkage or kind == "pearson" else np.float32(1)
        if kind == "pearson":
            x, y = sums(1, 0), sums(0, 1)
            products = shared * sums(1, 1) - x * y
            spreads = [shared * squares for squares in (sums(2, 0), sums(0, 2))]
            scales = np.sqrt(_beyond_rounding(spreads[0], x * x) * _beyond_rounding(spreads[1], y * y))
        else:
            products, scales = sums(1, 1), lengths[block, None] * lengths
        found = np.divide(products, scales, out=np.zeros_like(products), where=scales > 0)
        if shrinkage:
            found *= shared / (shared + np.float32(shrinkage))
        found[np.arange(len(block)), block] = 0
        yield block, found


def overlap_cosines(matrix: sp.csr_array, shrinkage: float) -> Iterator[sp.csr_array]:
    """The cosines of 0/1 rows, in sparse blocks: the time follows the rows that overlap."""
    ones, lengths = as_ones(matrix), np.sqrt(np.diff(matrix.indptr), dtype=np.float32)
    transposed = ones.T.tocsr()
    entries = np.cumsum(np.minimum(ones @ np.diff(transposed.indptr), len(lengths)))  # at most
    for rows in np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(entries // _ENTRIES_A_BLOCK)) + 1):
        block = ones[rows] @ transposed
        own = np.repeat(rows, np.diff(block.indptr))
        block.data *= block.data / (block.data + np.float32(shrinkage)) * (own != block.indices)
        block.data /= lengths[own] * lengths[block.indices]
        yield block


def _beyond_rounding(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return (larger - smaller) * (larger - smaller > np.float32(1e-5) * larger)
