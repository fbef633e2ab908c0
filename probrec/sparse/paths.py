"""Sums over the paths of a bipartite graph, from a block of rows at a time."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import map_blocks, row_blocks

MAX_PATH_LENGTH = 21


def edge_weights(values: sp.csr_array, by_degree: bool) -> sp.csr_array:
    """Plain weights are in float64, as their long paths add up to huge sums."""
    if not by_degree:
        return values.astype(float) / values.data.max()
    rows, columns = (1 / np.sqrt(np.maximum(values.sum(axis=axis), np.float32(1e-30))) for axis in (1, 0))
    return values.multiply(rows[:, None]).multiply(columns).tocsr()


class Paths:
    def __init__(self, edges: sp.csr_array) -> None:
        self.edges, self._back = edges, edges.T.tocsr()

    def sums(self, rows: np.ndarray, length: int, damping: float | None) -> Any:
        """From these rows to all rows or, if `length` is odd, to all columns. Sparse for a length of 2.

        A path weighs the product of its edges. With `damping`, the shorter lengths down to 2 or 3 count too.
        """
        if length == 2:
            return self.edges[rows] @ self._back
        total: Any = 0
        for step, reach in zip(range(2, length + 1), self._spread(rows), strict=False):
            if step % 2 == length % 2 and (damping or step == length):
                total += (damping or 1) ** (step // 2 - 1) * reach
        return total.T

    def full_length(self, odd: bool) -> int:
        """The first at which paths join all the pairs that they ever will, or else `MAX_PATH_LENGTH`."""

        def of_block(rows: np.ndarray) -> int:
            joined: Any = -1
            for step, reach in zip(range(2, MAX_PATH_LENGTH + 1), self._spread(rows), strict=False):
                if step % 2 == odd:
                    if joined == (joined := np.count_nonzero(reach)):
                        return step - 2
                    reach /= np.maximum(reach.max(0), 1e-300)
            return MAX_PATH_LENGTH - (not odd)

        return max(map_blocks(of_block, self.dense_blocks()))

    def dense_blocks(self) -> list[np.ndarray]:
        return row_blocks(np.arange(self.edges.shape[0]), max(self.edges.shape))

    def _spread(self, rows: np.ndarray) -> Any:
        """Ends × rows, for the lengths 2, 3 and so on."""
        reach = (self.edges[rows] @ self._back).T.toarray(order="C")
        while True:
            yield reach
            yield (reach := self._back @ reach)
            reach = self.edges @ reach
