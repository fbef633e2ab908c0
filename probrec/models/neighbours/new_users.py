"""How like the training users someone is, from a row that need not be one of theirs.

The training users' norms and the items' degrees stay as they are, so new users do not affect each other.
"""

import numpy as np
import scipy.sparse as sp

from probrec.serving.histories import Histories
from probrec.sparse.csr import entry_rows, with_data


def rows_of(histories: Histories) -> sp.csr_array:
    """The histories in the form of the training rows.

    Sorted items make ties fall alike in any order. Wider indices would make SciPy copy the training rows.
    """
    arrays = histories.data.copy(), histories.indices.astype(np.int32), histories.indptr.astype(np.int32)
    rows = sp.csr_array(arrays, (histories.n_users, histories.n_items))
    rows.sort_indices()
    return rows


def first_edges(rows: sp.csr_array, item_degrees: np.ndarray | None) -> sp.csr_array:
    """The edges from these rows into the graph. Without degrees they are the values, as no scale matters."""
    if item_degrees is None:
        return rows.astype(float)
    owners = entry_rows(rows)
    user_degrees = np.bincount(owners, rows.data).astype(np.float32)
    degrees = user_degrees[owners] * item_degrees[rows.indices]
    weights = np.divide(rows.data, np.sqrt(degrees), out=np.zeros_like(degrees), where=degrees > 0)
    return with_data(rows, weights)


class PathsIntoGraph:
    """The sums of `Paths`, for paths whose first edge is given. Their other edges are the graph's."""

    def __init__(self, edges: sp.csr_array, damping: float | None) -> None:
        self._edges = edges
        self._transposed = edges.T.tocsr()
        self._damping = damping

    def to_users(self, first: sp.csr_array, length: int) -> np.ndarray | sp.csr_array:
        """Rows × training users, for an even length. It is sparse for a length of 2."""
        shortest = first @ self._transposed
        if length == 2:
            return shortest
        shortest = shortest.T.toarray(order="C")
        sums = shortest
        for _ in range(2, length, 2):
            sums = self._edges @ (self._transposed @ sums)
            if self._damping:
                sums = shortest + self._damping * sums
        return sums.T

    def to_items(self, first: sp.csr_array, length: int) -> np.ndarray:
        """Rows × items, for an odd length."""
        sums = self.to_users(first, length - 1) @ self._edges
        return sums if isinstance(sums, np.ndarray) else sums.toarray()
