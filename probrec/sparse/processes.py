"""A matrix whose rows are spread over several processes, and the sums that the engines ask of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp


def all_gather(array: Any) -> np.ndarray:
    """Processes × the array. It travels as bytes, which keeps 64-bit numbers whole."""
    array = np.asarray(array)
    if jax.process_count() == 1:
        return array[None]
    from jax.experimental.multihost_utils import process_allgather

    return (
        process_allgather(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        .view(array.dtype)
        .reshape(-1, *array.shape)
    )


@dataclass(frozen=True)
class ShardedMatrix:
    """`own` has the whole shape, and this process's entries. Every process must make each call."""

    local: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.local.shape

    @cached_property
    def nnz(self) -> int:
        return int(all_gather(self.local.nnz).sum())

    @property
    def T(self) -> "ShardedMatrix":
        return ShardedMatrix(self.local.T)

    def sum(self, axis: int) -> np.ndarray:
        return all_gather(self.local.sum(axis=axis)).sum(0)

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        return all_gather(self.local @ dense).sum(0)

    def __getitem__(self, rows: np.ndarray) -> sp.csr_array:
        return sp.csr_array(all_gather(self.local[rows].toarray()).sum(0))

    def whole(self) -> sp.csr_array:
        """The processes' rows follow one another."""
        sizes, lengths = all_gather(self.local.nnz), all_gather(np.diff(self.local.indptr)).sum(0)
        data, indices = (
            np.concatenate(
                [
                    part[:size]
                    for part, size in zip(
                        all_gather(np.pad(x, (0, sizes.max() - len(x)))), sizes, strict=True
                    )
                ]
            )
            for x in (self.local.data, self.local.indices.astype(np.int32))
        )
        return sp.csr_array((data, indices, np.append(0, np.cumsum(lengths))), self.shape)
