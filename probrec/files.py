"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block ends without an error."""
    check_destination(path)
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be renamed over
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    draft = path.with_name(f".probrec-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
