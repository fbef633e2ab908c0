"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from probrec.errors import InputError

FilePath = str | os.PathLike[str]

_HIDDEN_PREFIX = ".probrec-"


def cache_folder() -> Path:
    """Where downloads, compilations and encodings are kept between runs."""
    from platformdirs import user_cache_dir

    return Path(os.environ.get("PROBREC_CACHE") or user_cache_dir("probrec"))


def check_destination(path: FilePath) -> None:
    path = Path(path)
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """Wait until no other process or thread is writing this file. The lock dies with its process."""
    from filelock import FileLock

    marker = _hidden_beside(path, "lock")
    lock = FileLock(marker, is_singleton=True)
    with _errors_naming(path):
        lock.acquire()
    try:
        yield
    finally:
        is_outermost = lock.lock_counter == 1
        if is_outermost:
            with suppress(OSError):  # Whoever waits on the deleted file notices, and makes another.
                marker.unlink()
        lock.release()


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block ends without an error."""
    check_destination(path)
    path = Path(path)
    if path.exists() and not path.is_file():  # A pipe or a device must not be renamed over.
        with _errors_naming(path), path.open("wb") as stream:
            yield stream
        return
    draft = _hidden_beside(path, "part")
    with locked(path), _errors_naming(path):
        draft.unlink(missing_ok=True)  # A killed run may have left one.
        try:
            with draft.open("xb") as stream:
                if path.exists():
                    shutil.copymode(path, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path.resolve())
        finally:
            draft.unlink(missing_ok=True)


def _hidden_beside(path: FilePath, kind: str) -> Path:
    """A hidden file that belongs to `path`, with a short name however long that one is."""
    target = Path(path).resolve()
    name_hash = zlib.crc32(os.fsencode(target.name))
    return target.with_name(f"{_HIDDEN_PREFIX}{name_hash:08x}.{kind}")


@contextmanager
def _errors_naming(path: FilePath) -> Iterator[None]:
    """Make errors name `path`. A full disk names no file, and a read-only folder names our hidden one."""
    try:
        yield
    except OSError as error:
        lacks_the_name = error.filename is None or _HIDDEN_PREFIX in str(error.filename)
        if error.errno and lacks_the_name:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
