"""Refusing work that does not fit in memory: before it begins where possible, and else when it runs out."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from probrec.errors import InputError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# XLA has no exception class for this, and each backend words it in its own way.
_OUT_OF_MEMORY = re.compile("out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED.*alloc", re.IGNORECASE)


class _Controller(NamedTuple):
    """Where one version of Linux's control groups keeps its figures of memory."""

    folder: str
    limit: str
    usage: str
    page_cache: tuple[str, ...]  # keys in memory.stat


_V1 = _Controller(
    folder="memory",
    limit="memory.limit_in_bytes",
    usage="memory.usage_in_bytes",
    page_cache=("total_active_file", "total_inactive_file"),
)
_V2 = _Controller(
    folder="",
    limit="memory.max",
    usage="memory.current",
    page_cache=("active_file", "inactive_file"),
)


def check_memory(size: float, what: str, instead: str) -> None:
    """Refuse `what` if it needs more bytes than are free. `instead` says what the user can do."""
    import psutil  # it would slow the start of every command

    on_machine = psutil.virtual_memory().available
    in_container = min(_room_in_cgroups(), default=math.inf)
    free = min(on_machine, in_container)
    if size > free:
        where = " under this container's memory limit" if in_container < on_machine else ""
        raise InputError(
            f"{what} needs about {_format_size(size)}, and {_format_size(free)} are free{where}. {instead}"
        )


@contextmanager
def refusing_out_of_memory(what: str, instead: str = "") -> Iterator[None]:
    """Turn a failed allocation, on the host or on a device, into an `InputError` that quotes its size.

    It also decorates functions, though not generators. JAX computes in the background, so the block must
    hold the step that reads the result.
    """
    try:
        yield
    except InputError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        causes = [line for line in str(error).splitlines() if _OUT_OF_MEMORY.search(line)]
        if not causes and not isinstance(error, MemoryError):
            raise
        cause = causes[0] if causes else str(error)
        figure = f" ({cause.rstrip('.')})" if cause else ""
        raise InputError(f"{what} ran out of memory{figure}. {instead}".rstrip()) from None


def _format_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.0f} MB"


def _room_in_cgroups() -> Iterator[float]:
    """The bytes left in this process's groups and in those above them, since any of them may have a limit."""
    try:
        memberships = _OWN_CGROUPS.read_text().splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        controller = _V1 if controllers else _V2  # Version 2 lists no controllers.
        group = PurePosixPath(path.lstrip("/"))
        # A container often sees its own group as the root, whatever the path says.
        for level in (group, *group.parents):
            yield _room_in(_CGROUP_ROOT / controller.folder / level, controller)


def _room_in(group: Path, controller: _Controller) -> float:
    limit = _number_in(group / controller.limit)
    if limit is None:
        return math.inf
    usage = _number_in(group / controller.usage) or 0
    return max(limit - usage + _page_cache(group, controller), 0)


def _number_in(path: Path) -> int | None:
    """None if the file is missing, or says "max"."""
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return None


def _page_cache(group: Path, controller: _Controller) -> int:
    """The usage counts cached files, which the kernel gives up on demand."""
    try:
        lines = (group / "memory.stat").read_text().splitlines()
    except OSError:
        return 0
    total = 0
    for line in lines:
        key, _, size = line.partition(" ")
        if key in controller.page_cache:
            total += int(size)
    return total
