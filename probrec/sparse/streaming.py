"""Tiles that stay in the host's memory, and visit the device a block at a time."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from probrec.errors import InputError
from probrec.sparse.tiles import AXIS, Block, HostTiles, Tiles, TileSource, Totals

# Compiled code cannot refer to a Python object, so it gets a key into this table.
_host_tiles: WeakValueDictionary[int, HostTiles] = WeakValueDictionary()
_next_key = itertools.count()


def register(tiles: HostTiles) -> int:
    """The key under which compiled code finds these tiles, for as long as something else holds them."""
    key = next(_next_key)
    _host_tiles[key] = tiles
    return key


class StreamLayout(NamedTuple):
    """The static part of `StreamedTiles`."""

    shape: tuple[int, ...]  # of one device's tiles
    mesh: Mesh | None
    by_user: bool


@jax.tree_util.register_pytree_node_class
class StreamedTiles(TileSource):
    """A pytree whose one array holds a key for each device.

    `shards` keeps the registered tiles alive. It is outside the pytree, so no compilation holds them.
    """

    def __init__(self, keys: jax.Array, layout: StreamLayout, shards: Sequence[HostTiles] = ()) -> None:
        self.keys = keys
        self.mesh = layout.mesh
        self.by_user = layout.by_user
        self._layout = layout
        self._shards = shards

    def tree_flatten(self) -> tuple[tuple[jax.Array], StreamLayout]:
        return (self.keys,), self._layout

    @classmethod
    def tree_unflatten(cls, layout: StreamLayout, leaves: Sequence[jax.Array]) -> Self:
        return cls(leaves[0], layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def spec(self) -> PartitionSpec:
        return PartitionSpec(AXIS)

    def scan(self, add_block: Callable[[Totals, Block], Totals], totals: Totals) -> Totals:
        n_blocks, block_size, width = self.shape
        block_types = (
            jax.ShapeDtypeStruct((block_size,), np.int32),
            jax.ShapeDtypeStruct((block_size, width), np.int32),
            jax.ShapeDtypeStruct((block_size, width), np.float32),
        )

        def step(index: jax.Array, totals: Totals) -> Totals:
            arrays = jax.pure_callback(_fetch_block, block_types, self.keys[0], index)
            return add_block(totals, Block(*arrays))

        return jax.lax.fori_loop(0, n_blocks, step, totals)

    def resident(self) -> Tiles:
        raise InputError("This needs all the counts on the device, so they cannot be streamed.")


def _fetch_block(key: jax.Array, index: jax.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tiles = _host_tiles[int(key)]
    block = int(index)
    return tiles.rows[block], tiles.columns[block], tiles.values[block]
