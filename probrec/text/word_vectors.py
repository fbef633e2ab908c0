"""GloVe and word2vec text files as an encoder: the mean vector of a text's known words."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
import pandas as pd

from probrec.data.lexicon import Bags
from probrec.data.tokens import normalise
from probrec.errors import InputError

COMMON_WORDS = 20_000
_LINES_TO_FIND_WIDTH = 100
_DECOMPRESSORS: dict[str, Callable[[Path], io.BufferedIOBase]] = {
    ".gz": gzip.GzipFile,
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
SUFFIXES = (".txt", ".vec", ".bin", ".zip", *_DECOMPRESSORS)


@dataclass(frozen=True)
class WordVectors:
    words: pd.Index
    vectors: np.ndarray  # words × width

    @classmethod
    def read(cls, path: Path, wanted: Collection[str]) -> Self:
        """The wanted words and, for titles yet to come, those at the top of the file: its commonest."""
        try:
            with _open(path) as stream:
                vectors = _vectors_by_word(_word_lines(stream), wanted)
        except (InputError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a usable text file of word vectors: {error}") from None
        if not vectors:
            raise InputError(f"{path} holds no word vectors.")
        return cls(pd.Index(list(vectors), dtype=object), np.stack(list(vectors.values())))

    def encode(self, bags: Bags) -> np.ndarray:
        """Texts × width."""
        counts = bags.over(self.words)
        n_known = np.maximum(counts.sum(axis=1), 1)
        return counts @ self.vectors / n_known[:, None]


class _Line(NamedTuple):
    number: int  # from 1
    fields: list[bytes]

    def word(self) -> str:
        return self.fields[0].decode("utf-8-sig", "replace")

    def vector(self) -> np.ndarray:
        try:
            return np.asarray_chkfinite(self.fields[1:], np.float32)
        except ValueError:
            raise InputError(f"line {self.number:,} holds something that is not a finite number.") from None

    def count_numbers(self) -> int:
        """How many numbers end the line, after its first word."""
        numbers = takewhile(_is_number, reversed(self.fields[1:]))
        return len(list(numbers))

    def is_header(self) -> bool:
        """A word2vec file begins with the number of its words and their width."""
        return self.number == 1 and len(self.fields) == 2 and self.fields[1].isdigit()


def _open(path: Path) -> IO[bytes] | io.BufferedIOBase:
    """ARCHIVE.zip/NAME names one file in an archive."""
    suffix = path.suffix.lower()
    if path.parent.suffix.lower() == ".zip":
        return _open_in_archive(path.parent, path.name)
    if suffix == ".zip":
        return _open_in_archive(path, None)
    if suffix in _DECOMPRESSORS:
        return _DECOMPRESSORS[suffix](path)
    return path.open("rb")


def _open_in_archive(path: Path, name: str | None) -> IO[bytes]:
    """With no name, the archive must hold a single file."""
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        matches = [member for member in members if name is None or Path(member).name == name]
        if len(matches) != 1:
            raise InputError(f"name one of {', '.join(members[:10])} as {path.name}/NAME.")
        return archive.open(matches[0])


def _vectors_by_word(lines: Iterable[_Line], wanted: Collection[str]) -> dict[str, np.ndarray]:
    """Titles are case folded, so a spelling with capitals only stands in until that in lower case comes."""
    vectors: dict[str, np.ndarray] = {}
    stand_ins: set[str] = set()
    for line in lines:
        spelling = line.word()
        word = normalise(spelling)
        has_capitals = spelling != spelling.lower()
        if word in stand_ins and not has_capitals:
            vectors[word] = line.vector()
            stand_ins.remove(word)
        elif word not in vectors and (line.number <= COMMON_WORDS or word in wanted):
            vectors[word] = line.vector()
            if has_capitals:
                stand_ins.add(word)
    return vectors


def _word_lines(stream: Iterable[bytes]) -> Iterator[_Line]:
    """The lines of one word and its vector. Phrases are passed over, as no token matches one."""
    lines = _nonblank_lines(stream)
    head = list(islice(lines, _LINES_TO_FIND_WIDTH))
    declared_width = None
    if head and head[0].is_header():
        header = head.pop(0)
        declared_width = int(header.fields[1])
    if not head:
        return
    width = _find_width(head, declared_width)

    # "windows 7" looks like a word with a number too many. Such lines are phrases if they are the exception.
    first_long_line = None
    n_long = 0
    n_regular = 0
    for line in chain(head, lines):
        n_values = len(line.fields) - 1
        if n_values < width or width == 0:
            raise _wrong_width(line, width, head[0])
        if n_values > width and _is_number(line.fields[-width - 1]):
            first_long_line = first_long_line or line
            n_long += 1
            continue
        n_regular += 1
        if n_values == width:
            yield line
    if first_long_line and n_long >= n_regular and width != declared_width:
        raise _wrong_width(first_long_line, width, head[0])


def _nonblank_lines(stream: Iterable[bytes]) -> Iterator[_Line]:
    for number, raw in enumerate(stream, start=1):
        fields = raw.split()
        if fields:
            yield _Line(number, fields)


def _find_width(lines: list[_Line], declared_width: int | None) -> int:
    """The header's width if some line bears it out, and else that of most lines."""
    widths = Counter(line.count_numbers() for line in lines)
    if declared_width and declared_width in widths:
        return declared_width
    return max(widths, key=lambda width: widths[width])


def _wrong_width(line: _Line, width: int, first_line: _Line) -> InputError:
    others_have = "the first row has" if first_line.count_numbers() == width else "most rows have"
    n_values = len(line.fields) - 1
    return InputError(f"line {line.number:,} has {n_values} numbers, where {others_have} {width}.")


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
