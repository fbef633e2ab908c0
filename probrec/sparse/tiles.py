"""A sparse matrix cut into tiles: runs of one row's entries, padded with zeros to one width.

Tiles are grouped into blocks. A kernel takes one block at a time, which bounds its memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

from probrec.sparse.blocks import ceil_div

AXIS = "users"  # The one axis of a mesh of devices.

WIDE = 16
_NARROW = 8
_COLUMNS_PER_PANEL = 1 << 14
_TILES_PER_CPU_BLOCK = 1 << 14
_TILES_PER_ACCELERATOR_BLOCK = 1 << 19
_MIN_BLOCK_MULTIPLE = 64

Totals = TypeVar("Totals")
Tree = TypeVar("Tree")


class Block(NamedTuple):
    """The tiles that a kernel sees in one step. Padding has the value 0."""

    rows: jax.Array  # tiles
    columns: jax.Array  # tiles × width
    values: jax.Array  # tiles × width


class TileSource(ABC):
    """What a kernel needs of a tiled matrix, whether it lies on the devices or is streamed to them.

    On a mesh, each device has a part of every block: the tiles of its own users.
    """

    mesh: Mesh | None
    by_user: bool  # On a mesh, whether the rows are users.

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Blocks × tiles × width."""

    @property
    @abstractmethod
    def spec(self) -> PartitionSpec:
        """How this pytree's arrays are split over the mesh."""

    @abstractmethod
    def scan(self, add_block: Callable[[Totals, Block], Totals], totals: Totals) -> Totals:
        """Add each block to the totals in turn."""

    @abstractmethod
    def resident(self) -> "Tiles":
        """The tiles as arrays, for code that reads or replaces their values. Streamed tiles refuse."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiles(TileSource):
    """Tiles in the memory of the devices."""

    rows: jax.Array  # blocks × tiles
    columns: jax.Array  # blocks × tiles × width
    values: jax.Array  # blocks × tiles × width
    mesh: Mesh | None = field(default=None, metadata={"static": True})
    by_user: bool = field(default=False, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def spec(self) -> PartitionSpec:
        return PartitionSpec(None, AXIS)

    def scan(self, add_block: Callable[[Totals, Block], Totals], totals: Totals) -> Totals:
        def step(totals: Totals, block: Block) -> tuple[Totals, None]:
            return add_block(totals, block), None

        totals, _ = jax.lax.scan(step, totals, Block(self.rows, self.columns, self.values))
        return totals

    def resident(self) -> "Tiles":
        return self


@dataclass(frozen=True)
class HostTiles:
    """The same arrays in the host's memory, where tiles are cut."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def padded(self, shape: tuple[int, ...]) -> "HostTiles":
        """The same matrix in more or larger blocks."""
        if shape == self.shape:
            return self
        return HostTiles(
            _pad_to(self.rows, shape[:2]), _pad_to(self.columns, shape), _pad_to(self.values, shape)
        )

    def to_device(self) -> Tiles:
        return Tiles(*jax.device_put([self.rows, self.columns, self.values]))


def cut_tiles(matrix: sp.csr_array, transposed: sp.csr_array, width: int | None = None) -> HostTiles:
    """Tile the rows of `matrix`. Its transpose is an argument because every caller already has it."""
    n_rows = matrix.shape[0]
    panels = _stack_panels(matrix, transposed)
    lengths = np.diff(panels.indptr)
    if width is None:
        width = tile_width(panels.nnz, len(lengths))
    tiles_per_row = ceil_div(lengths, width)
    n_tiles = int(tiles_per_row.sum())
    n_blocks, block_size = block_shape(n_tiles)

    # Every panel repeats the rows of the matrix.
    matrix_rows = np.arange(len(lengths), dtype=np.int32) % n_rows
    rows = np.zeros(n_blocks * block_size, np.int32)
    rows[:n_tiles] = np.repeat(matrix_rows, tiles_per_row)

    # Every tile is full, apart from the last of each row.
    has_entries = lengths > 0
    last_tiles = np.cumsum(tiles_per_row)[has_entries] - 1
    entries_per_tile = np.zeros(n_blocks * block_size, np.int8)
    entries_per_tile[:n_tiles] = width
    entries_per_tile[last_tiles] = (lengths[has_entries] - 1) % width + 1

    is_entry = np.arange(width, dtype=np.int8) < entries_per_tile[:, None]
    is_entry = is_entry.reshape(n_blocks, block_size, width)
    columns = np.zeros(is_entry.shape, np.int32)
    columns[is_entry] = panels.indices
    values = np.zeros(is_entry.shape, np.float32)
    values[is_entry] = panels.data
    return HostTiles(rows.reshape(n_blocks, block_size), columns, values)


def tile_width(n_entries: int, n_rows: int) -> int:
    """Wide tiles are the faster, if the mean row fills two of them. Short rows would be mostly padding."""
    return WIDE if n_entries >= 2 * WIDE * n_rows else _NARROW


def block_shape(n_tiles: int) -> tuple[int, int]:
    """The number of blocks that hold `n_tiles`, and the tiles in each.

    A block's size is rounded up by a few percent, so that like matrices share a shape and a compilation.
    """
    is_cpu = jax.default_backend() == "cpu"
    max_block_size = _TILES_PER_CPU_BLOCK if is_cpu else _TILES_PER_ACCELERATOR_BLOCK
    n_blocks = max(1, ceil_div(n_tiles, max_block_size))
    block_size = max(1, ceil_div(n_tiles, n_blocks))
    next_power_of_two = 1 << block_size.bit_length()
    multiple = max(_MIN_BLOCK_MULTIPLE, next_power_of_two // 64)
    return n_blocks, ceil_div(block_size, multiple) * multiple


def of_one_shape(trees: Sequence[Tree]) -> list[Tree]:
    """Pad each array with zeros to the largest shape that it has in any of the pytrees.

    Padded tiles hold the same matrix as before.
    """

    def largest_shape(*arrays: np.ndarray) -> np.ndarray:
        return np.max([array.shape for array in arrays], axis=0)

    shapes = jax.tree.map(largest_shape, *trees)
    return [jax.tree.map(_pad_to, tree, shapes) for tree in trees]


def _pad_to(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    gaps = np.subtract(shape, array.shape)
    return np.pad(array, [(0, gap) for gap in gaps]) if gaps.any() else np.asarray(array)


def _stack_panels(matrix: sp.csr_array, transposed: sp.csr_array) -> sp.csr_array:
    """Stack ranges of columns one below the other, so that a pass gathers from what fits in the cache."""
    n_panels = _count_panels(matrix)
    if n_panels < 2:
        return matrix
    panels = []
    for start, stop in pairwise(np.linspace(0, matrix.shape[1], n_panels + 1, dtype=int)):
        panel = transposed[start:stop].T.tocsr()
        columns = panel.indices + int(start)
        panels.append(sp.csr_array((panel.data, columns, panel.indptr), matrix.shape))
    return sp.vstack(panels, format="csr")


def _count_panels(matrix: sp.csr_array) -> int:
    """Each panel cuts every row, so the pieces must be long enough to pay for their padding.

    That takes two wide tiles. Where the columns are far beyond the cache, one is enough.
    """
    n_rows, n_columns = matrix.shape
    wide_tiles_per_row = matrix.nnz // (WIDE * n_rows)
    cached_panels = min(n_columns // _COLUMNS_PER_PANEL, wide_tiles_per_row // 2)
    large_panels = min(n_columns // (3 * _COLUMNS_PER_PANEL), wide_tiles_per_row)
    return max(cached_panels, large_panels)
