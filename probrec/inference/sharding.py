"""The data of a fit on several devices or processes, or too large for its device."""

import zlib
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import jax
import numpy as np

from probrec.data.interactions import Interactions
from probrec.distributed import own_users
from probrec.errors import InputError
from probrec.sparse.counts import SparseCounts
from probrec.sparse.placement import Placement, mesh_of
from probrec.sparse.processes import ShardedMatrix, all_gather

_BYTES_A_PAIR = 22  # in the tiles of both sides


@dataclass(frozen=True, eq=False, repr=False)
class Spread(Interactions):
    """With several processes, it holds one's own users' rows, and its sums are over all of them."""

    placement: Placement = field(default_factory=Placement)

    @cached_property
    def matrix(self) -> Any:  # type: ignore[override]
        own = self.merged()
        return own if jax.process_count() == 1 else ShardedMatrix(own)

    @property
    def _own(self) -> Any:
        return getattr(self.matrix, "local", self.matrix)

    @cached_property
    def total(self) -> float:
        return float(all_gather(self._own.data.sum(dtype=np.float64)).sum())

    @property
    def item_users(self) -> np.ndarray:
        return all_gather(np.bincount(self._own.indices, minlength=self.n_items)).sum(0)

    @cached_property
    def counts(self) -> SparseCounts:
        with jax.ensure_compile_time_eval():
            sums = [all_gather(x).sum(0) for x in SparseCounts.sums_of(self._own)]
            parts = *self.placement.tile(self._own, self.matrix.nnz), *jax.device_put(sums)
            return SparseCounts(*parts, shape=self.matrix.shape)  # type: ignore[misc]


def placement_for(data: Interactions, devices: Any, stream: bool | None) -> Placement:
    """By default one device (all, with several processes), and streaming past half its memory."""
    is_joined = jax.process_count() > 1
    if is_joined and devices not in (None, "all"):
        raise InputError("Several processes use all their devices.")
    mesh = mesh_of("all" if is_joined else devices or 1, jax.devices())
    if stream is None:
        room = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)
        stream = bool(
            all_gather(2 * _BYTES_A_PAIR * data.matrix.nnz > room * (mesh.size if mesh else 1)).any()
        )
    return Placement(mesh, stream)


def spread(data: Interactions, placement: Placement) -> Interactions:
    if placement == Placement():
        return data
    if jax.process_count() > 1:
        ids = repr((data.users.ids.tolist(), data.items.ids.tolist())).encode()
        if np.ptp(all_gather(zlib.crc32(ids))):
            raise InputError(
                "The processes have different ids. Give each the same users and items, in one order."
            )
        users = own_users(data.n_users)
        data = data.select((data.user_index >= users.start) & (data.user_index < users.stop))
    return Spread(
        **{part.name: getattr(data, part.name) for part in fields(Interactions)}, placement=placement
    )
