"""The bytes of input files: mapped into memory, decompressed, or taken out of a zip archive."""

import lzma
import zlib
from collections.abc import Iterator
from io import BufferedReader
from mmap import ACCESS_READ, mmap
from pathlib import Path, PurePath
from typing import IO
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from probrec.data.io import suffixes
from probrec.data.io.input_files import InputFile, has_table_name, natural_order
from probrec.errors import InputError
from probrec.memory import check_memory

Raw = bytes | mmap

PARQUET_MAGIC = b"PAR1"
_DAMAGE = (BadZipFile, EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error, pa.ArrowException)
_BYTES_PER_READ = 1 << 28
_MEMORY_PER_BYTE = 4  # reading a file takes about this many times its size


def unpack(files: list[InputFile]) -> Iterator[tuple[InputFile, Raw]]:
    """Each file with its bytes, and an archive's members in its place. A file that is no table has none."""
    for file in files:
        if not file.is_table:
            yield file, b""
            continue
        with Path(file.path).open("rb") as stream:
            try:
                if file.path.suffix.lower() == suffixes.ZIP:
                    yield from _zip_members(file, stream)
                else:
                    yield file, _read_file(file, stream)
            except _DAMAGE as error:
                raise InputError(f"{file.path} is damaged: {error}") from None


def _zip_members(file: InputFile, stream: IO[bytes]) -> Iterator[tuple[InputFile, bytes]]:
    archive = ZipFile(stream)
    names = [PurePath(member.filename) for member in archive.infolist() if not member.is_dir()]
    if not any(map(has_table_name, names)):
        raise InputError(f"{file.path} holds no table.")
    for name in sorted(names, key=natural_order):
        is_table = has_table_name(name) and name.suffix.lower() != suffixes.ZIP
        member = InputFile(file.path / name, name, is_table)
        if is_table:
            yield member, _read_stream(member, archive.open(name.as_posix()))
        else:
            yield member, b""


def _read_file(file: InputFile, stream: BufferedReader) -> Raw:
    size = Path(file.path).stat().st_size
    if size == 0 or _is_compressed(file, stream):  # a pipe has no size, and cannot be mapped
        return _read_stream(file, stream)
    _check_size(file, size)
    return mmap(stream.fileno(), 0, access=ACCESS_READ)


def _is_compressed(file: InputFile, stream: BufferedReader) -> bool:
    if file.path.suffix.lower() not in suffixes.CODECS:
        return False
    # pandas writes x.parquet.gz as plain Parquet.
    return not stream.peek(len(PARQUET_MAGIC)).startswith(PARQUET_MAGIC)


def _read_stream(file: InputFile, stream: IO[bytes]) -> bytes:
    """It is read in blocks, so that a small file cannot swell to fill the memory."""
    stream = _decompressing(file, stream)
    blocks = []
    size = 0
    while block := stream.read(_BYTES_PER_READ):
        blocks.append(block)
        size += len(block)
        _check_size(file, size)
    return b"".join(blocks)


def _decompressing(file: InputFile, stream: IO[bytes]) -> IO[bytes]:
    codec = suffixes.CODECS.get(file.path.suffix.lower())
    if codec is None:
        return stream
    if codec == "xz":  # Arrow has no such codec
        return lzma.LZMAFile(stream)
    return pa.CompressedInputStream(stream, codec)


def _check_size(file: InputFile, size: int) -> None:
    check_memory(_MEMORY_PER_BYTE * size, f"Reading {file.path}", "Keep fewer rows or columns.")
