"""The files that a path, a folder, a pattern, an archive or a list of these stands for."""

import bz2
import glob
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from mmap import ACCESS_READ, mmap
from os import PathLike
from pathlib import Path, PurePath
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from probrec.errors import InputError
from probrec.memory import check_memory

Raw = bytes | mmap

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".data",
    *PARQUET_SUFFIXES,
    *WORKBOOK_SUFFIXES,
    *_UNPACKERS,
)
_NOT_DATA = re.compile(r"[._]|~\$|readme|licen[cs]e", re.IGNORECASE)
_BYTES_A_READ = 1 << 28
_MEMORY_A_BYTE = 4


def names_files(source: Any) -> bool:
    sources = source if isinstance(source, list | tuple) else [source]
    return bool(sources) and all(isinstance(one, str | PathLike) for one in sources)


def paths(source: Any) -> list[Path]:
    """Each once, in the order given, and by name within a folder or a pattern."""
    found: dict[Path, Path] = {}
    for one in source if isinstance(source, list | tuple) else [source]:
        path = Path(one).expanduser()
        if path.is_dir():
            some = sorted(inner for inner in path.iterdir() if _is_table(inner) and inner.is_file())
        elif not path.exists() and re.search(r"[*?[]", str(path)):
            some = sorted(map(Path, glob.glob(str(path), recursive=True)))
        else:
            some = [path]
        if not some:
            raise InputError(f"{one} holds or matches no table.")
        found |= {path.resolve(): path for path in some}
    return list(found.values())


def contents(source: Any) -> Iterator[tuple[PurePath, Raw]]:
    """Each table's name and bytes, unpacked."""
    for path in paths(source):
        with path.open("rb") as stream:
            try:
                if path.suffix.lower() not in (".zip", *_UNPACKERS) and path.stat().st_size:
                    _check_size(path, path.stat().st_size)
                    yield path, mmap(stream.fileno(), 0, access=ACCESS_READ)
                    continue
                if path.suffix.lower() != ".zip":
                    yield _unpacked(path, stream)
                    continue
                archive = ZipFile(stream)
                members = sorted(name for name in archive.namelist() if _is_table(PurePath(name)))
                if not members:
                    raise InputError(f"{path} holds no table.")
                yield from (_unpacked(path / name, archive.open(name)) for name in members)
            except (
                BadZipFile,
                EOFError,
                OSError,
                RuntimeError,
                lzma.LZMAError,
                zlib.error,
                pa.ArrowException,
            ) as error:
                raise InputError(f"{path} is damaged: {error}") from None


def _is_table(path: PurePath) -> bool:
    return path.suffix.lower() in _TABLE_SUFFIXES and not _NOT_DATA.match(path.name)


def _unpacked(name: PurePath, stream: Any) -> tuple[PurePath, bytes]:
    if unpack := _UNPACKERS.get(name.suffix.lower()):
        stream = unpack(stream)
    parts: list[bytes] = []
    while part := stream.read(_BYTES_A_READ):
        parts.append(part)
        _check_size(name, sum(map(len, parts)))
    return name, b"".join(parts)


def _check_size(name: PurePath, size: int) -> None:
    check_memory(_MEMORY_A_BYTE * size, f"Reading {name}", "Keep fewer rows or columns.")
