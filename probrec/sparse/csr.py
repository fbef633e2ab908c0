"""Small operations on SciPy's CSR matrices."""

import numpy as np
import scipy.sparse as sp


def with_data(matrix: sp.csr_array, data: np.ndarray) -> sp.csr_array:
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def as_ones(matrix: sp.csr_array) -> sp.csr_array:
    return with_data(matrix, np.ones(matrix.nnz, np.float32))


def entry_rows(matrix: sp.csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def row_means(matrix: sp.csr_array) -> np.ndarray:
    """Of the stored entries. A row with none has the mean of all."""
    sizes = np.diff(matrix.indptr)
    return np.where(
        sizes, matrix.sum(axis=1, dtype=float) / np.maximum(sizes, 1), matrix.data.mean(dtype=float)
    ).astype(np.float32)


def pattern(matrix: sp.csr_array) -> sp.csr_array:
    """True wherever the matrix stores an entry, a zero too."""
    return with_data(matrix, np.ones(matrix.nnz, bool))
