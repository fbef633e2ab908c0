"""A sparse matrix cut into tiles: runs of one row's entries, padded with zeros to one width."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

AXIS = "users"  # of a mesh of devices
_WIDE, _NARROW = 16, 8
_COLUMNS_PER_PANEL = 1 << 14
_TILES_A_BLOCK = {"cpu": 1 << 14}
_TILES_A_BLOCK_ELSEWHERE = 1 << 19


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiles:
    """Kernels take one block at a time, which bounds their memory.

    On a mesh, each device has a part of every block: the tiles of its own users.
    """

    rows: Any  # blocks × tiles
    columns: Any  # blocks × tiles × width
    values: Any  # blocks × tiles × width
    mesh: Mesh | None = field(default=None, metadata={"static": True})
    by_user: bool = field(default=False, metadata={"static": True})  # on a mesh: whether the rows are users

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def spec(self) -> PartitionSpec:
        return PartitionSpec(None, AXIS)

    def scan(self, add_block: Any, totals: Any) -> Any:
        return jax.lax.scan(lambda x, block: (add_block(x, block), None), totals, self)[0]

    def padded(self, shape: tuple[int, ...]) -> "Tiles":
        if shape == self.shape:
            return self
        return jax.tree.map(
            lambda x: np.pad(x, [(0, a - b) for a, b in zip(shape, x.shape, strict=False)]), self
        )

    @classmethod
    def on_host(cls, matrix: sp.csr_array, transposed: sp.csr_array, width: int | None = None) -> "Tiles":
        n_rows, matrix = matrix.shape[0], _stack_panels(matrix, transposed)
        lengths = np.diff(matrix.indptr)
        width = width or tile_width(matrix.nnz, len(lengths))
        tiles_of_row = -(-lengths // width)
        used = int(tiles_of_row.sum())
        blocks, block = block_shape(used)

        rows = np.zeros(blocks * block, np.int32)
        rows[:used] = np.repeat(np.arange(len(lengths), dtype=np.int32) % n_rows, tiles_of_row)
        filled = np.zeros(blocks * block, np.int8)
        filled[:used] = width
        filled[np.cumsum(tiles_of_row)[lengths > 0] - 1] = (lengths[lengths > 0] - 1) % width + 1
        slots = (np.arange(width, dtype=np.int8) < filled[:, None]).reshape(blocks, block, width)
        columns, values = np.zeros(slots.shape, np.int32), np.zeros(slots.shape, np.float32)
        columns[slots], values[slots] = matrix.indices, matrix.data
        return cls(rows.reshape(blocks, block), columns, values)


def tile_width(entries: int, rows: int) -> int:
    return _WIDE if entries >= 2 * _WIDE * rows else _NARROW


def _stack_panels(matrix: sp.csr_array, transposed: sp.csr_array) -> sp.csr_array:
    """Ranges of columns, one below the other, so that a pass gathers from what fits in the cache.

    Each range cuts every row, so rows must be long enough to pay for the padding. Far beyond the cache,
    half that length does.
    """
    n_rows, n_columns = matrix.shape
    panels = min(n_columns // _COLUMNS_PER_PANEL, matrix.nnz // (2 * _WIDE * n_rows))
    panels = max(panels, min(n_columns // (3 * _COLUMNS_PER_PANEL), matrix.nnz // (_WIDE * n_rows)))
    if panels < 2:
        return matrix
    parts = []
    for start, stop in pairwise(np.linspace(0, n_columns, panels + 1, dtype=int)):
        part = transposed[start:stop].T.tocsr()
        parts.append(sp.csr_array((part.data, part.indices + int(start), part.indptr), matrix.shape))
    return sp.vstack(parts, format="csr")


def of_one_shape(layouts: Any) -> Any:
    """Each array padded with zeros to the size of its like in the others. Tiles then hold the same matrix."""
    shapes = jax.tree.map(lambda *arrays: np.max([x.shape for x in arrays], axis=0), *layouts)
    return [
        jax.tree.map(lambda x, shape: np.pad(x, [(0, gap) for gap in shape - x.shape]), one, shapes)
        for one in layouts
    ]


def block_shape(tiles: int) -> tuple[int, int]:
    """(blocks, tiles a block) that hold `tiles`. Like sizes get one shape, and so share a compilation."""
    blocks = max(1, -(-tiles // _TILES_A_BLOCK.get(jax.default_backend(), _TILES_A_BLOCK_ELSEWHERE)))
    block = max(1, -(-tiles // blocks))
    grain = max(64, 1 << block.bit_length() >> 6)
    return blocks, block + -block % grain
