"""The data in minibatches of users, all of one shape."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp

from probrec.sparse.counts import ModelData, SparseCounts
from probrec.sparse.tiles import of_one_shape


class Batches(NamedTuple):
    """Axis 0 of every array is the batch."""

    data: ModelData
    weights: Any  # by user: the number of batches, or 0 for the row that fills a short batch


def user_batches(matrix: sp.csr_array, whole: ModelData, most_users: int) -> Batches:
    """Users are dealt out in order of activity, so that every batch is a fair sample of a like size."""
    n_users, n_items = matrix.shape
    count = -(-n_users // most_users)
    size = -(-n_users // count)
    order = np.argsort(-np.diff(matrix.indptr), kind="stable")
    rows = np.pad(order, (0, count * size - n_users), constant_values=n_users).reshape(size, count).T
    with_blank = sp.vstack([matrix, sp.csr_array((1, n_items), dtype=matrix.dtype)], format="csr")
    layouts = of_one_shape([SparseCounts.from_scipy(with_blank[batch]) for batch in rows])
    counts = jax.tree.map(lambda *arrays: np.stack(arrays), *layouts)
    data = replace(
        whole,
        counts=counts,
        n_users=size,
        total=whole.total * size / n_users,
        batch_rows=np.minimum(rows, n_users - 1).astype(np.int32),
        text=None,
    )
    return jax.device_put(Batches(data, np.float32(count) * (rows < n_users)))
