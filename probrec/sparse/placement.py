"""Where the tiles lie: on several devices, or on the host. Each device has one range of the users."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from probrec.errors import InputError
from probrec.sparse import streaming
from probrec.sparse.blocks import ceil_div
from probrec.sparse.processes import all_gather
from probrec.sparse.streaming import StreamedTiles, StreamLayout
from probrec.sparse.tiles import AXIS, HostTiles, Tiles, TileSource, cut_tiles, tile_width


@dataclass(frozen=True)
class Placement:
    """Without a mesh, all users are on the default device. With `streams`, the tiles stay on the host."""

    mesh: Mesh | None = None
    streams: bool = False

    def user_ranges(self, n_users: int) -> list[range]:
        """The users of each device of this process. The ranges have one length, so may pass `n_users`."""
        if self.mesh is None:
            return [range(n_users)]
        size = ceil_div(n_users, self.mesh.size)
        return [
            range(position * size, (position + 1) * size)
            for position, device in enumerate(self.mesh.devices)
            if device.process_index == jax.process_index()
        ]

    def tile(self, matrix: sp.csr_array, nnz: int) -> tuple[TileSource, TileSource]:
        """The tiles by user and by item.

        `matrix` has at least the rows of this process, and `nnz` counts the entries of all processes.
        """
        n_users, n_items = matrix.shape
        n_devices = 1 if self.mesh is None else self.mesh.size
        user_width = tile_width(nnz, n_users)
        item_width = tile_width(nnz // n_devices, n_items)

        ranges = self.user_ranges(n_users)
        user_shards = []
        item_shards = []
        for users in ranges:
            shard = matrix if self.mesh is None else _padded_slice(matrix, users)
            transposed = shard.T.tocsr()
            user_shards.append(cut_tiles(shard, transposed, user_width))
            item_shards.append(cut_tiles(transposed, shard, item_width))
        by_user = self._place(user_shards, ranges, by_user=True)
        by_item = self._place(item_shards, ranges, by_user=False)
        return by_user, by_item

    def _place(self, shards: list[HostTiles], ranges: list[range], by_user: bool) -> TileSource:
        """Join the tiles of this process's devices. `shards` is padded in place, to save memory."""
        shape = _largest_shape(shards)
        for position, users in enumerate(ranges):
            shard = shards[position].padded(shape)
            # A shard counts its users from 0, but dropout knows a pair by its indices in the whole matrix.
            user_indices = shard.rows if by_user else shard.columns
            user_indices += users.start
            shards[position] = shard

        if self.streams:
            keys = [np.array([streaming.register(shard)], np.int32) for shard in shards]
            return StreamedTiles(self._join(keys, axis=0), StreamLayout(shape, self.mesh, by_user), shards)
        return Tiles(
            rows=self._join([shard.rows for shard in shards], axis=1),
            columns=self._join([shard.columns for shard in shards], axis=1),
            values=self._join([shard.values for shard in shards], axis=1),
            mesh=self.mesh,
            by_user=by_user and self.mesh is not None,
        )

    def _join(self, pieces: list[np.ndarray], axis: int) -> jax.Array:
        """One array that is split along `axis`, from a piece for each device of this process."""
        if self.mesh is None:
            return jax.device_put(pieces[0])
        shape = list(pieces[0].shape)
        shape[axis] *= self.mesh.size
        whole_axes = [None] * axis
        sharding = NamedSharding(self.mesh, PartitionSpec(*whole_axes, AXIS))
        on_devices = jax.device_put(pieces, self.mesh.local_devices)
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, on_devices)


def _padded_slice(matrix: sp.csr_array, users: range) -> sp.csr_array:
    """The rows of these users. Those past the end of the matrix are empty."""
    start = min(users.start, matrix.shape[0])
    rows = matrix[start : users.stop]
    rows.resize(len(users), matrix.shape[1])
    return rows


def _largest_shape(shards: list[HostTiles]) -> tuple[int, ...]:
    """The shape that holds the tiles of any device of any process."""
    largest_here = np.max([shard.shape for shard in shards], axis=0)
    return tuple(all_gather(largest_here).max(axis=0).tolist())


def mesh_of(devices: object, available: Sequence[jax.Device]) -> Mesh | None:
    """The mesh of "all" devices, a number of them, or a list. The default device alone needs none."""
    chosen = _choose_devices(devices, list(available))
    if chosen == [available[0]]:
        return None
    return Mesh(np.array(chosen), (AXIS,), axis_types=(AxisType.Auto,))


def _choose_devices(devices: object, available: list[jax.Device]) -> list[jax.Device]:
    if devices == "all":
        return available
    if isinstance(devices, int) and not isinstance(devices, bool) and 0 < devices <= len(available):
        return available[:devices]
    if isinstance(devices, list | tuple) and devices and set(devices) <= set(available):
        return list(devices)
    raise InputError(
        f"devices must be 'all', a list of them, or from 1 to {len(available)}, not {devices!r}."
    )
