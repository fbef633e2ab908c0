"""Rows of a sparse matrix as padded blocks, for small solves in NumPy that need no compilation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import cost_blocks

_NUMBERS_A_BLOCK = 1 << 18


class Histories(NamedTuple):
    """A CSR matrix's arrays. SciPy takes longer to check them than one user takes to fold in."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


def as_matrix(values: Any, n_items: int) -> sp.csr_array:
    return sp.csr_array((values.data, values.indices, values.indptr), (len(values.indptr) - 1, n_items))


def padded(values: Any, width: int) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
    """(Rows of like length, their columns, their values, 1 or 0 for padding)."""
    if len(values.indptr) == 2:
        yield slice(None), values.indices[None], values.data[None], np.ones((1, len(values.data)), np.float32)
        return
    lengths = np.diff(values.indptr)
    order = np.argsort(lengths, kind="stable")
    for block in cost_blocks((lengths[order] + 8) * float(width), _NUMBERS_A_BLOCK):
        rows = order[block]
        places = np.arange(lengths[rows].max(initial=0))
        is_entry = places < lengths[rows, None]
        entries = (values.indptr[rows, None] + places) * is_entry
        yield rows, values.indices[entries], values.data[entries] * is_entry, is_entry.astype(np.float32)
