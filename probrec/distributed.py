"""Fitting on several machines: each runs the same program, after `join`."""

import jax

from probrec.errors import InputError, check_count
from probrec.sparse.placement import Placement, mesh_of

_SECONDS_OF_SILENCE = 30


def join(coordinator: str, processes: int, process_id: int) -> None:
    """Call it before any other use of JAX. It turns off JAX's compilation cache.

    Args:
        coordinator: HOST:PORT of process 0, which listens there alone. The traffic is not encrypted.
    """
    check_count("processes", processes)
    check_count("process_id", process_id, least=0)
    if process_id >= processes or not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(
            "Give the coordinator as HOST:PORT, and a process id from 0 to one below their number."
        )
    # Only process 0 fills that cache, and a run that finds it filled can hang in its first exchange.
    jax.config.update("jax_enable_compilation_cache", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_SECONDS_OF_SILENCE,
    )


def own_users(n_users: int) -> range:
    """The indices of the users whose rows this process needs."""
    ranges = list(Placement(mesh_of("all", jax.devices())).user_ranges(n_users).values())
    return range(min(ranges[0].start, n_users), min(ranges[-1].stop, n_users))
