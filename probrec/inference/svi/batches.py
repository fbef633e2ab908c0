"""The data in minibatches of users, all of one shape."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData, to_device
from probrec.data.requests import Request
from probrec.data.side_data import HostValue, Links
from probrec.errors import InputError
from probrec.sparse.blocks import ceil_div
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import taken_rows
from probrec.sparse.lookup import Lookup
from probrec.sparse.tiles import WIDE, HostTiles, Tiles, Tree, of_one_shape

_FEWEST_TILES = 1024
_MOST_TILES = 4096


class Batches(NamedTuple):
    """Axis 0 of every array is the batch. The items' side data is left out, as all batches share it."""

    data: ModelData
    weights: jax.Array  # For each user the number of batches, and 0 for the row that fills a short batch.

    def with_items_of(self, whole: ModelData) -> ModelData:
        """The data of one batch, as a model reads it."""
        assert self.data.counts is not None
        assert whole.counts is not None
        counts = replace(self.data.counts, item_totals=whole.counts.item_totals)
        return replace(self.data, counts=counts, text=whole.text, side=whole.side | self.data.side)


def user_batches(data: Interactions, whole: ModelData, max_users: int) -> Batches:
    """Split `whole`, which was made of `data`, into batches of at most `max_users`."""
    if any(request.kind in ("sparse rate", "unused") for request in whole.side):
        raise InputError("A model with a sparse rate or with sampled negatives takes no batch_size.")
    rows = _deal_users(data.matrix, max_users)
    n_batches, batch_size = rows.shape
    levels = None if whole.counts is None else whole.counts.levels

    def side_values(request: Request) -> list[object]:
        value = data.side_data.value(request)
        return [to_device(request, part, data.rating_summary) for part in in_batches(value, rows)]

    counts = [SparseCounts.from_scipy(part, levels) for part in in_batches(data.matrix, rows)]
    batched = replace(
        whole.resized(batch_size),
        counts=_stacked(counts),
        batch_rows=np.where(rows < 0, data.n_users - 1, rows).astype(np.int32),
        text=None,
        side={request: _stacked(side_values(request)) for request in whole.side if request.kind != "item"},
    )
    weights = np.float32(n_batches) * (rows >= 0)
    return Batches(jax.device_put(batched), jax.device_put(weights))


def in_batches(value: HostValue, rows: np.ndarray) -> list[Any]:
    """The value for the users in each row of `rows`, where −1 stands for one with no entries."""
    if isinstance(value, Links):
        parts = zip(in_batches(value.links, rows), in_batches(value.counts, rows), strict=True)
        return [Links(links, value.sources, counts) for links, counts in parts]
    if isinstance(value, list):
        return [list(parts) for parts in zip(*(in_batches(period, rows) for period in value), strict=True)]
    if isinstance(value, np.ndarray):
        return list(value[rows])
    in_order = taken_rows(value, rows.ravel())
    return [in_order[start : start + rows.shape[1]] for start in range(0, rows.size, rows.shape[1])]


def in_round_shapes(tree: Tree) -> Tree:
    """With its tiles and lookups padded to a few sizes, so that other users' rows need no compilation."""

    def rounded(size: int) -> int:
        return max(_FEWEST_TILES, 4 ** math.ceil(math.log(size, 4)))

    def pad(node: object) -> object:
        if isinstance(node, Tiles):
            n_blocks, n_tiles, _ = node.shape
            on_host = HostTiles(*jax.device_get((node.rows, node.columns, node.values)))
            shape = (1, rounded(n_tiles), WIDE) if n_blocks == 1 and n_tiles <= _MOST_TILES else node.shape
            return on_host.padded(shape).to_device()
        if isinstance(node, Lookup):
            gap = rounded(len(node.keys)) - len(node.keys)
            keys, values = jax.device_put([np.pad(x, (0, gap)) for x in (node.keys, node.values)])
            return node._replace(keys=keys, values=values)
        return node

    return jax.tree.map(pad, tree, is_leaf=lambda node: isinstance(node, Tiles | Lookup))


def _stacked(parts: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *of_one_shape(parts))


def _deal_users(matrix: sp.csr_array, max_users: int) -> np.ndarray:
    """Batches × users, where −1 fills a short batch.

    Users are dealt out like cards in order of activity, so that every batch is a fair sample of a like size.
    """
    n_users = matrix.shape[0]
    n_batches = ceil_div(n_users, max_users)
    batch_size = ceil_div(n_users, n_batches)
    most_active_first = np.argsort(-np.diff(matrix.indptr), kind="stable")
    deck = np.pad(most_active_first, (0, n_batches * batch_size - n_users), constant_values=-1)
    return deck.reshape(batch_size, n_batches).T
