"""A matrix whose rows are spread over several processes, and the sums that the engines ask of it."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
import numpy.typing as npt
import scipy.sparse as sp


def all_gather(array: npt.ArrayLike) -> np.ndarray:
    """Every process's array, stacked along a new first axis. Every process must make the call."""
    array = np.asarray(array)
    if jax.process_count() == 1:
        return array[None]
    from jax.experimental.multihost_utils import process_allgather

    # The array travels as bytes, because JAX would cut 64-bit numbers to 32 bits.
    local_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    all_bytes = process_allgather(local_bytes)
    return all_bytes.view(array.dtype).reshape(-1, *array.shape)


def all_sum(array: npt.ArrayLike) -> np.ndarray:
    """The sum of every process's array. Every process must make the call."""
    return all_gather(array).sum(0)


def _all_concatenate(vector: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every process's vector, end to end, given each one's length."""
    padded = np.pad(vector, (0, lengths.max() - len(vector)))
    parts = [part[:length] for part, length in zip(all_gather(padded), lengths, strict=True)]
    return np.concatenate(parts)


@dataclass(frozen=True)
class ShardedMatrix:
    """A stand-in for a SciPy matrix. Every process must make each call, apart from `shape` and `T`."""

    local: sp.csr_array  # It has the whole shape, but only this process's entries.

    @property
    def shape(self) -> tuple[int, int]:
        return self.local.shape

    @cached_property
    def nnz(self) -> int:
        return int(all_sum(self.local.nnz))

    @property
    def T(self) -> "ShardedMatrix":
        return ShardedMatrix(self.local.T)

    def sum(self, axis: int) -> np.ndarray:
        return all_sum(self.local.sum(axis=axis))

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        return all_sum(self.local @ dense)

    def __getitem__(self, rows: np.ndarray) -> sp.csr_array:
        return sp.csr_array(all_sum(self.local[rows].toarray()))

    def whole(self) -> sp.csr_array:
        """The entries of all processes. Their rows follow one another in the order of the processes."""
        entries_per_process = all_gather(self.local.nnz)
        row_lengths = all_sum(np.diff(self.local.indptr))
        data = _all_concatenate(self.local.data, entries_per_process)
        indices = _all_concatenate(self.local.indices.astype(np.int32), entries_per_process)
        indptr = np.append(0, np.cumsum(row_lengths))
        return sp.csr_array((data, indices, indptr), self.shape)
