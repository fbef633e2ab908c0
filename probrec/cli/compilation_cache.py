"""The command's cache of compilations. It only saves time, so its faults must not reach the user."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from probrec.files import cache_folder

MAX_BYTES = 256 << 20
_CACHE_ERROR = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([^']*)'")


@contextmanager
def keeping_compilations() -> Iterator[None]:
    """Enter it before JAX is imported. It changes the environment and the handling of warnings for good."""
    own_folder = cache_folder() / "compiled"
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(own_folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _heal_instead_of_warning(Path(folder))
    try:
        yield
    finally:
        trim(own_folder, MAX_BYTES)


def _heal_instead_of_warning(folder: Path) -> None:
    """JAX never replaces an entry that it cannot read, but warns of it before it would write a new one."""
    show_other = warnings.showwarning

    def show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        error = _CACHE_ERROR.match(str(message))
        if error is None:
            show_other(message, category, filename, lineno, file, line)
        elif error[1] == "reading":
            _remove_entries(folder, function=error[2])

    warnings.filterwarnings("always", _CACHE_ERROR.pattern)
    warnings.showwarning = show


def _remove_entries(folder: Path, function: str) -> None:
    """All those of one function, as the warning does not say which of them is damaged."""
    with suppress(OSError):
        for entry in folder.glob("*-cache"):
            if entry.name.startswith(f"{function}-"):
                entry.unlink(missing_ok=True)


def trim(folder: Path, max_bytes: int) -> None:
    """Remove the entries that have gone unused the longest.

    JAX's own bound locks and lists the whole folder at each write, and fails on entries made without it.
    """
    with suppress(OSError):
        entries = {entry: entry.stat() for entry in folder.glob("*-cache")}
        last_use = {entry: max(stat.st_atime, stat.st_mtime) for entry, stat in entries.items()}
        total = 0
        for entry in sorted(entries, key=lambda entry: last_use[entry], reverse=True):
            total += entries[entry].st_size
            if total > max_bytes:
                entry.unlink(missing_ok=True)
