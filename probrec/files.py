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


def cache_folder() -> Path:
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

    marker = _beside(path, "lock")
    lock = FileLock(marker, is_singleton=True)
    with _naming(path):
        lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # whoever waits on the deleted file notices, and makes another
                marker.unlink()
        lock.release()


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block ends without an error."""
    check_destination(path)
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be renamed over
        with _naming(path), path.open("wb") as stream:
            yield stream
        return
    draft = _beside(path, "part")
    with locked(path), _naming(path):
        draft.unlink(missing_ok=True)  # a killed run may have left it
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


def _beside(path: FilePath, kind: str) -> Path:
    """A hidden file that belongs to `path`, with a short name however long that one is."""
    target = Path(path).resolve()
    return target.with_name(f".probrec-{zlib.crc32(os.fsencode(target.name)):08x}.{kind}")


@contextmanager
def _naming(path: FilePath) -> Iterator[None]:
    """A full disk names no file, and a folder that cannot be written names our hidden one."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or ".probrec-" in str(error.filename)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
