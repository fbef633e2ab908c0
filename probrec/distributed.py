"""Fitting on several machines: each runs the same program, after `join`."""

import os

import jax

from probrec.errors import InputError, check_count
from probrec.sparse.placement import Placement, mesh_of

_HEARTBEAT_TIMEOUT_SECONDS = 30


def join(coordinator: str, processes: int, process_id: int) -> None:
    """Join this process to the others, before any other use of JAX.

    It turns off JAX's compilation cache and its preemption service.

    Args:
        coordinator: HOST:PORT of process 0, which listens there alone. The traffic is not encrypted.
    """
    check_count("processes", processes)
    check_count("process_id", process_id, least=0)
    _, _, port = coordinator.rpartition(":")
    if process_id >= processes or not port.isdecimal():
        raise InputError(
            "Give the coordinator as HOST:PORT, and a process id from 0 to one below their number."
        )
    # Only process 0 fills the cache, and a run that finds it filled can hang in its first exchange.
    jax.config.update("jax_enable_compilation_cache", False)
    # The preemption service takes over SIGTERM, and only notes it.
    jax.config.update("jax_enable_preemption_service", False)
    # Under Slurm or Open MPI, JAX gives each process one GPU. That suits only those that share a machine.
    cluster_detection = None if processes > 1 and _shares_machine() else "deactivate"
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method=cluster_detection,
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
    )


def _shares_machine() -> bool:
    """Whether the launcher puts several processes on a machine."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ:
        return int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"]) > 1
    tasks = int(os.environ.get("SLURM_NTASKS", "1"))
    machines = int(os.environ.get("SLURM_STEP_NUM_NODES", "1"))
    return tasks > machines


def own_users(n_users: int) -> range:
    """The indices of the users whose rows this process needs."""
    placement = Placement(mesh_of("all", jax.devices()))
    ranges = placement.user_ranges(n_users)
    start = min(ranges[0].start, n_users)
    stop = min(ranges[-1].stop, n_users)
    return range(start, stop)
