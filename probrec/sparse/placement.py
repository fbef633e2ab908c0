"""Tiles on several devices, or left on the host. Each device has one range of the users."""

import itertools
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from probrec.errors import InputError
from probrec.sparse.processes import all_gather
from probrec.sparse.tiles import AXIS, Tiles, tile_width

_on_host: WeakValueDictionary[int, Any] = WeakValueDictionary()
_keys = itertools.count()


@jax.tree_util.register_pytree_node_class
class StreamedTiles:
    """Tiles that stay in the host's memory, and visit the device a block at a time."""

    def __init__(
        self, keys: Any, shape: tuple[int, ...], mesh: Mesh | None, by_user: bool, held: Any = None
    ) -> None:
        self.keys, self.shape, self.mesh, self.by_user, self._held = keys, shape, mesh, by_user, held

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.keys,), (self.shape, self.mesh, self.by_user)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Any) -> "StreamedTiles":
        return cls(leaves[0], *static)

    @property
    def spec(self) -> Spec:
        return Spec(AXIS)

    def scan(self, add_block: Any, totals: Any) -> Any:
        shapes = (self.shape[1:2], np.int32), (self.shape[1:], np.int32), (self.shape[1:], np.float32)
        like = Tiles(*(jax.ShapeDtypeStruct(*one) for one in shapes))  # type: ignore[arg-type]

        def fetch(key: Any, at: Any) -> Tiles:
            return jax.tree.map(lambda x: x[int(at)], _on_host[int(key)])

        return jax.lax.fori_loop(
            0,
            self.shape[0],
            lambda at, x: add_block(x, jax.pure_callback(fetch, like, self.keys[0], at)),
            totals,
        )


@dataclass(frozen=True)
class Placement:
    mesh: Mesh | None = None
    streams: bool = False

    def user_ranges(self, n_users: int) -> dict[Any, range]:
        """For each device of this process."""
        devices = [None] if self.mesh is None else list(self.mesh.devices)
        size = -(-n_users // len(devices))
        return {
            device: range(at * size, (at + 1) * size)
            for at, device in enumerate(devices)
            if device is None or device.process_index == jax.process_index()
        }

    def tile(self, matrix: sp.csr_array, nnz: int) -> tuple[Any, Any]:
        """By user and by item. `matrix` has at least this process's rows, of `nnz` entries in all."""
        ranges, sides = self.user_ranges(matrix.shape[0]), ([], [])  # type: ignore[var-annotated]
        widths = (
            tile_width(nnz, matrix.shape[0]),
            tile_width(nnz // (self.mesh.size if self.mesh else 1), matrix.shape[1]),
        )
        for users in ranges.values():
            own = matrix[min(users.start, matrix.shape[0]) : users.stop] if self.mesh else matrix
            own.resize(len(users), matrix.shape[1])
            transposed = own.T.tocsr()
            sides[0].append(Tiles.on_host(own, transposed, widths[0]))
            sides[1].append(Tiles.on_host(transposed, own, widths[1]))
        return self._placed(sides[0], ranges, True), self._placed(sides[1], ranges, False)

    def _placed(self, parts: list[Tiles], ranges: dict[Any, range], by_user: bool) -> Any:
        shape = tuple(np.max(all_gather(np.max([part.shape for part in parts], axis=0)), axis=0).tolist())
        for at, users in enumerate(ranges.values()):
            part = parts[at] = parts[at].padded(shape)
            indices = part.rows if by_user else part.columns
            indices += users.start  # dropout knows a pair by its real indices
        if self.streams:
            keys = [next(_keys) for _ in parts]
            _on_host.update(zip(keys, parts, strict=True))
            return StreamedTiles(
                self._joined(ranges, 0, *np.array(keys, np.int32)[:, None]), shape, self.mesh, by_user, parts
            )
        tiles = jax.tree.map(lambda *pieces: self._joined(ranges, 1, *pieces), *parts)
        return replace(tiles, mesh=self.mesh, by_user=by_user and self.mesh is not None)

    def _joined(self, devices: Any, axis: int, *pieces: np.ndarray) -> jax.Array:
        if self.mesh is None:
            return jax.device_put(pieces[0])
        shape = list(pieces[0].shape)
        shape[axis] *= self.mesh.size
        sharding = NamedSharding(self.mesh, Spec(*[None] * axis, AXIS))
        return jax.make_array_from_single_device_arrays(
            tuple(shape), sharding, jax.device_put(list(pieces), list(devices))
        )


def mesh_of(devices: Any, available: list[Any]) -> Mesh | None:
    """From "all", a number, or a list of JAX's devices."""
    if devices == "all":
        devices = available
    elif isinstance(devices, int) and not isinstance(devices, bool) and 0 < devices <= len(available):
        devices = available[:devices]
    elif not (isinstance(devices, list | tuple) and devices and set(devices) <= set(available)):
        raise InputError(
            f"devices must be 'all', a list of them, or from 1 to {len(available)}, not {devices!r}."
        )
    is_default = list(devices) == available[:1]
    return None if is_default else Mesh(np.array(devices), (AXIS,), axis_types=(jax.sharding.AxisType.Auto,))
