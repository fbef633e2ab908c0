"""The files that a path, a folder, a pattern, an archive or a list of these stands for."""

import glob
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import ACCESS_READ, mmap
from os import PathLike
from pathlib import Path, PurePath
from typing import IO
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from probrec.errors import InputError
from probrec.memory import check_memory

Raw = bytes | mmap

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
ARROW_SUFFIXES = (".feather", ".arrow")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
_TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".dat", ".data", ".zip"),
    *PARQUET_SUFFIXES,
    *WORKBOOK_SUFFIXES,
    *ARROW_SUFFIXES,
    *JSON_SUFFIXES,
    *CODECS,
)
_NOT_DATA = re.compile(r"[._]|~\$|readme|licen[cs]e", re.IGNORECASE)
_DAMAGE = (BadZipFile, EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error, pa.ArrowException)
_BYTES_A_READ = 1 << 28
_MEMORY_A_BYTE = 4


@dataclass(frozen=True)
class File:
    path: PurePath
    inner: PurePath | None = None  # its path within the folder or archive where it was found
    is_table: bool = True

    @property
    def suffix(self) -> str:
        """Of the table inside any compression."""
        is_packed = self.path.suffix.lower() in CODECS
        return PurePath(self.path.stem if is_packed else self.path.name).suffix.lower()

    @property
    def partition(self) -> dict[str, str]:
        """The columns that its folders stand for, as in year=2024/part-0.parquet."""
        folders = self.inner.parent.parts if self.inner else ()
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        return {unquote(name): unquote(value) for name, value in pairs}


def names_files(source: object) -> bool:
    sources = source if isinstance(source, list | tuple) else [source]
    return bool(sources) and all(isinstance(one, str | PathLike) for one in sources)


def find(source: object) -> list[File]:
    """Each once, in the order given, and in natural order within a folder or a pattern."""
    found: dict[Path, File] = {}
    for one in source if isinstance(source, list | tuple) else [source]:
        path = Path(one).expanduser()  # type: ignore[arg-type]
        if path.is_dir():
            some = _in_folder(path, path)
        elif not path.exists() and glob.escape(str(path)) != str(path):
            some = _matching(path)
        else:
            some = [File(path)]
        if not any(file.is_table for file in some):
            raise InputError(f"{one} holds or matches no table.")
        for file in some:
            if file.is_table or Path(file.path).resolve() not in found:
                found[Path(file.path).resolve()] = file
    return list(found.values())


def contents(found: list[File]) -> Iterator[tuple[File, Raw]]:
    """Each file and its bytes, unpacked. One that is no table has none."""
    for file in found:
        if not file.is_table:
            yield file, b""
            continue
        with Path(file.path).open("rb") as stream:
            try:
                yield from _opened(file, stream)
            except _DAMAGE as error:
                raise InputError(f"{file.path} is damaged: {error}") from None


def _opened(file: File, stream: IO[bytes]) -> Iterator[tuple[File, Raw]]:
    size, suffix = Path(file.path).stat().st_size, file.path.suffix.lower()
    if suffix == ".zip":
        archive = ZipFile(stream)
        names = [PurePath(member.filename) for member in archive.infolist() if not member.is_dir()]
        if not any(map(_is_table, names)):
            raise InputError(f"{file.path} holds no table.")
        for name in sorted(names, key=_natural_order):
            member = File(file.path / name, name, _is_table(name) and name.suffix.lower() != ".zip")
            yield member, _unpacked(member, archive.open(name.as_posix())) if member.is_table else b""
    elif size and (suffix not in CODECS or stream.peek(4)[:4] == b"PAR1"):  # type: ignore[attr-defined]
        # pandas writes x.parquet.gz as plain Parquet.
        _check_size(file, size)
        yield file, mmap(stream.fileno(), 0, access=ACCESS_READ)
    else:
        yield file, _unpacked(file, stream)


def _in_folder(folder: Path, root: Path) -> list[File]:
    if (folder / "_delta_log").is_dir():
        raise InputError(f"{folder} is a Delta table, whose files include deleted rows. Export it first.")
    files = []
    for path in sorted(folder.iterdir(), key=_natural_order):
        inner = path.relative_to(root)
        is_ancestor = path.is_symlink() and path.resolve() in (folder.resolve() / path.name).parents
        if path.is_dir() and not _NOT_DATA.match(path.name) and not is_ancestor:
            files += _in_folder(path, root)
        else:
            files.append(File(path, inner, path.is_file() and _is_table(inner)))
    return files


def _matching(pattern: Path) -> list[File]:
    root = next(folder for folder in pattern.parents if glob.escape(str(folder)) == str(folder))
    files = []
    for path in sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=_natural_order):
        # A pattern that names its suffix asks for such files, whatever the suffix is.
        is_asked_for = pattern.name != "*" and not path.name.startswith(("_", "~$"))
        inner = path.relative_to(root)
        if path.is_dir():
            files += _in_folder(path, root)
        else:
            files.append(File(path, inner, is_asked_for or _is_table(inner) or _is_bare(path)))
    return files


def _is_table(inner: PurePath) -> bool:
    is_hidden = any(folder.startswith((".", "_")) for folder in inner.parent.parts)
    return inner.suffix.lower() in _TABLE_SUFFIXES and not is_hidden and not _NOT_DATA.match(inner.name)


def _is_bare(path: PurePath) -> bool:
    return not path.suffix and not _NOT_DATA.match(path.name)


def _natural_order(path: PurePath) -> list[str | int]:
    """day2 comes before day10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _unpacked(file: File, stream: IO[bytes]) -> bytes:
    if codec := CODECS.get(file.path.suffix.lower()):
        stream = lzma.LZMAFile(stream) if codec == "xz" else pa.CompressedInputStream(stream, codec)  # noqa: SIM115
    parts: list[bytes] = []
    while part := stream.read(_BYTES_A_READ):
        parts.append(part)
        _check_size(file, sum(map(len, parts)))
    return b"".join(parts)


def _check_size(file: File, size: int) -> None:
    check_memory(_MEMORY_A_BYTE * size, f"Reading {file.path}", "Keep fewer rows or columns.")
