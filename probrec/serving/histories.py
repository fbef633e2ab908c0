"""The items of some users, in a form that is cheap to make and to solve for in NumPy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import cost_blocks

_NUMBERS_PER_BLOCK = 1 << 18
_ROW_OVERHEAD = 8  # a row costs about as much as this many more entries


class PaddedRows(NamedTuple):
    """Rows of a like length. The arrays are rows × the longest one's entries."""

    rows: np.ndarray | slice
    columns: np.ndarray
    values: np.ndarray  # 0 in the padding
    is_entry: np.ndarray  # 1 or 0, as floats


class Histories(NamedTuple):
    """Users × items, as a CSR matrix's arrays. SciPy takes longer to check them than one user to fold in."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    n_items: int

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Histories":
        return cls(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    def to_csr(self) -> sp.csr_array:
        return sp.csr_array((self.data, self.indices, self.indptr), (self.n_users, self.n_items))

    def padded(self, numbers_per_entry: int) -> Iterator[PaddedRows]:
        """All the rows, in dense blocks that fit in the cache."""
        if self.n_users == 1:
            everywhere = np.ones((1, len(self.data)), np.float32)
            yield PaddedRows(slice(None), self.indices[None], self.data[None], everywhere)
            return
        lengths = np.diff(self.indptr)
        by_length = np.argsort(lengths, kind="stable")
        costs = (lengths[by_length] + _ROW_OVERHEAD) * float(numbers_per_entry)
        for block in cost_blocks(costs, _NUMBERS_PER_BLOCK):
            rows = by_length[block]
            places = np.arange(lengths[rows].max(initial=0))
            is_entry = places < lengths[rows, None]
            entries = (self.indptr[rows, None] + places) * is_entry
            values = self.data[entries] * is_entry
            yield PaddedRows(rows, self.indices[entries], values, is_entry.astype(np.float32))
