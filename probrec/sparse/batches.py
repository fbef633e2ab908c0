"""The data in minibatches of users, all of one shape."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import ceil_div
from probrec.sparse.counts import ModelData, SparseCounts
from probrec.sparse.tiles import of_one_shape


class Batches(NamedTuple):
    """Axis 0 of every array is the batch."""

    data: ModelData
    weights: jax.Array  # For each user the number of batches, and 0 for the row that fills a short batch.


def user_batches(matrix: sp.csr_array, whole: ModelData, max_users: int) -> Batches:
    """Split `whole`, whose counts are `matrix`, into batches of at most `max_users`."""
    n_users, n_items = matrix.shape
    rows = _deal_users(matrix, max_users)
    n_batches, batch_size = rows.shape

    empty_row = sp.csr_array((1, n_items), dtype=matrix.dtype)
    with_empty_row = sp.vstack([matrix, empty_row], format="csr")
    counts = of_one_shape([SparseCounts.from_scipy(with_empty_row[batch]) for batch in rows])
    data = replace(
        whole,
        counts=jax.tree.map(lambda *arrays: np.stack(arrays), *counts),
        n_users=batch_size,
        total=whole.total * batch_size / n_users,
        batch_rows=np.minimum(rows, n_users - 1).astype(np.int32),
        text=None,
    )
    weights = np.float32(n_batches) * (rows < n_users)
    return Batches(jax.device_put(data), jax.device_put(weights))


def _deal_users(matrix: sp.csr_array, max_users: int) -> np.ndarray:
    """Batches × users, where the index past the last user fills a short batch.

    Users are dealt out like cards in order of activity, so that every batch is a fair sample of a like size.
    """
    n_users = matrix.shape[0]
    n_batches = ceil_div(n_users, max_users)
    batch_size = ceil_div(n_users, n_batches)
    most_active_first = np.argsort(-np.diff(matrix.indptr), kind="stable")
    deck = np.pad(most_active_first, (0, n_batches * batch_size - n_users), constant_values=n_users)
    return deck.reshape(batch_size, n_batches).T
