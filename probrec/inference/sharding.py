"""The data of a fit on several devices or processes, or too large for its device."""

import zlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import jax
import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.requests import Request
from probrec.data.side_data import TIMES
from probrec.data.value_summary import ValueSummary
from probrec.distributed import own_users
from probrec.errors import InputError
from probrec.inference.options import FitOptions
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import marked_zeros, with_data
from probrec.sparse.placement import Placement, mesh_of
from probrec.sparse.processes import ShardedMatrix, all_gather, all_sum

if TYPE_CHECKING:
    from probrec.data.requests import SideValue

_BYTES_PER_PAIR = 22  # in the tiles of both sides


@dataclass(frozen=True, eq=False, repr=False)
class ShardedInteractions(Interactions):
    """With several processes, each holds its own users' rows, and the sums are over all of them."""

    placement: Placement = field(default_factory=Placement)

    @cached_property
    def matrix(self) -> sp.csr_array | ShardedMatrix:
        local = self.merged()
        return local if jax.process_count() == 1 else ShardedMatrix(local)

    @cached_property
    def total(self) -> float:
        return float(all_sum(local_matrix(self).data.sum(dtype=np.float64)))

    @property
    def item_users(self) -> np.ndarray:
        return all_sum(np.bincount(local_matrix(self).indices, minlength=self.n_items))

    @cached_property
    def counts(self) -> SparseCounts:
        local = local_matrix(self)
        ratings = self.rating_summary
        marked = local if ratings is None else with_data(local, marked_zeros(local.data))
        with jax.ensure_compile_time_eval():
            by_user, by_item = self.placement.tile(marked, self.matrix.nnz)
            sums = [all_sum(local_sums) for local_sums in SparseCounts.sums_of(local)]
            user_totals, item_totals, log_factorials = jax.device_put(sums)
        counts = SparseCounts(by_user, by_item, user_totals, item_totals, log_factorials, local.shape)
        return counts if ratings is None else replace(counts, levels=ratings.levels)

    @cached_property
    def value_summary(self) -> ValueSummary:
        return ValueSummary.of(whole_matrix(self).data)

    def side_value(self, request: Request) -> "SideValue":
        comes_from_rows = request == TIMES or request.kind not in ("user", "item")
        if comes_from_rows and jax.process_count() > 1:
            raise InputError("With several processes, a model can read no periods, times or sparse rate.")
        return super().side_value(request)


def local_matrix(data: Interactions) -> sp.csr_array:
    """The pairs that this process holds."""
    return data.matrix.local if isinstance(data.matrix, ShardedMatrix) else data.matrix


def whole_matrix(data: Interactions) -> sp.csr_array:
    """The pairs of all the processes, each of which must make this call."""
    return data.matrix.whole() if isinstance(data.matrix, ShardedMatrix) else data.matrix


def asks_for_sharding(options: FitOptions) -> bool:
    return jax.process_count() > 1 or bool(options.stream) or options.devices not in (None, 1)


def sharded(data: Interactions, options: FitOptions) -> Interactions:
    """The data, ready to be laid out on the devices that the options name."""
    if jax.process_count() > 1 and options.validation is not None:
        raise InputError("Several processes take no validation part.")
    placement = _placement(data, options)
    if placement == Placement():
        return data
    if jax.process_count() > 1:
        data = _local_rows(data)
    parts = {part.name: getattr(data, part.name) for part in fields(Interactions)}
    return ShardedInteractions(**parts, placement=placement)


def _placement(data: Interactions, options: FitOptions) -> Placement:
    """By default one device (all, with several processes), and streaming past half its memory."""
    devices = options.devices or 1
    if jax.process_count() > 1:
        if options.devices not in (None, "all"):
            raise InputError("Several processes use all their devices.")
        devices = "all"
    mesh = mesh_of(devices, jax.devices())
    if options.stream is not None:
        return Placement(mesh, options.stream)
    statistics = jax.local_devices()[0].memory_stats() or {}
    memory = statistics.get("bytes_limit", np.inf) * (mesh.size if mesh else 1)
    is_too_large = _BYTES_PER_PAIR * data.matrix.nnz > memory / 2
    return Placement(mesh, bool(all_gather(is_too_large).any()))


def _local_rows(data: Interactions) -> Interactions:
    ids = repr((data.users.ids.tolist(), data.items.ids.tolist())).encode()
    if np.ptp(all_gather(zlib.crc32(ids))):
        raise InputError(
            "The processes have different ids. Give each the same users and items, in one order."
        )
    users = own_users(data.n_users)
    return data.select((data.user_index >= users.start) & (data.user_index < users.stop))
