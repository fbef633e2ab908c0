"""Small operations on SciPy's CSR matrices."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
import scipy.sparse as sp

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")  # fitting passes JAX's arrays, and serving NumPy's

_MARK_OF_ZERO = np.float32(1e-20)


def with_data(matrix: sp.csr_array, data: np.ndarray) -> sp.csr_array:
    """A matrix with other values in the same places. It shares the indices of `matrix`."""
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def as_ones(matrix: sp.csr_array) -> sp.csr_array:
    """1 wherever the matrix stores an entry, a zero too."""
    return with_data(matrix, np.ones(matrix.nnz, np.float32))


def pattern(matrix: sp.csr_array) -> sp.csr_array:
    """True wherever the matrix stores an entry, a zero too."""
    return with_data(matrix, np.ones(matrix.nnz, bool))


def entry_rows(matrix: sp.csr_array) -> np.ndarray:
    """The row of each stored entry, as `matrix.indices` is its column."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def row_means(matrix: sp.csr_array) -> np.ndarray:
    """The mean of each row's stored entries. A row with none gets the mean of all entries."""
    lengths = np.diff(matrix.indptr)
    means = matrix.sum(axis=1, dtype=float) / np.maximum(lengths, 1)
    overall_mean = matrix.data.mean(dtype=float)
    return np.where(lengths > 0, means, overall_mean).astype(np.float32)


def taken_rows(matrix: sp.csr_array, rows: np.ndarray) -> sp.csr_array:
    """These rows, where −1 gives an empty one."""
    blank = sp.csr_array((1, matrix.shape[1]), dtype=matrix.dtype)
    return sp.vstack([matrix, blank], format="csr")[rows]


def marked_zeros(values: Array) -> Array:
    """In a tile a 0 is padding, so a rating of 0 is held as a number that is as good as 0."""
    return values + (values == 0) * _MARK_OF_ZERO


def unmarked_zeros(values: Array) -> Array:
    return values * (values != _MARK_OF_ZERO)
