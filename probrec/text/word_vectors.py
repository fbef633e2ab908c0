"""GloVe and word2vec text files as an encoder: the mean vector of a text's known words."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from probrec.errors import InputError
from probrec.text.lexicon import Bags
from probrec.text.tokens import normalise

COMMON_WORDS = 20_000
_ROWS_TO_FIND_WIDTH = 100
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SUFFIXES = (".txt", ".vec", ".bin", ".zip", *_OPENERS)


@dataclass(frozen=True)
class WordVectors:
    words: pd.Index
    vectors: np.ndarray

    @classmethod
    def read(cls, path: Path, wanted: Collection[str]) -> "WordVectors":
        """The wanted words and, for titles yet to come, those at the top of the file: its commonest."""
        kept: dict[str, np.ndarray] = {}
        capitalised: set[str] = set()  # these stand in until their spelling in lower case comes
        try:
            with _open(path) as stream:
                for line, spelling, numbers in _rows(stream):
                    word = normalise(spelling)
                    has_capitals = spelling != spelling.lower()
                    if word in capitalised and not has_capitals:
                        kept[word] = _vector(numbers, line)
                        capitalised.remove(word)
                    elif word not in kept and (line <= COMMON_WORDS or word in wanted):
                        kept[word] = _vector(numbers, line)
                        if has_capitals:
                            capitalised.add(word)
        except (InputError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a usable text file of word vectors: {error}") from None
        if not kept:
            raise InputError(f"{path} holds no word vectors.")
        return cls(pd.Index(list(kept), dtype=object), np.stack(list(kept.values())))

    def encode(self, bags: Bags) -> np.ndarray:
        counts = bags.over(self.words)
        return counts @ self.vectors / np.maximum(counts.sum(axis=1), 1)[:, None]


def _open(path: Path) -> IO[bytes]:
    """ARCHIVE.zip/NAME names one file in an archive."""
    archive = path.parent if path.parent.suffix.lower() == ".zip" else path
    if archive.suffix.lower() != ".zip":
        return _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    with zipfile.ZipFile(archive) as opened:
        names = [name for name in opened.namelist() if path == archive or Path(name).name == path.name]
        if len(names) != 1:
            raise InputError(f"name one of {', '.join(opened.namelist()[:10])} as {archive.name}/NAME.")
        return opened.open(names[0])


def _rows(stream: IO[bytes]) -> Iterator[tuple[int, str, list[bytes]]]:
    """(line, word, its numbers). Phrases are passed over, as no token matches one."""
    split_lines = ((line, raw.split()) for line, raw in enumerate(stream, 1))
    rows = ((line, fields) for line, fields in split_lines if fields)
    head = list(islice(rows, _ROWS_TO_FIND_WIDTH))
    declared_width = None
    if head and _is_header(*head[0]):
        declared_width = int(head.pop(0)[1][1])
    if not head:
        return
    widths = Counter(_count_numbers(fields) for _, fields in head)
    width = declared_width if declared_width and declared_width in widths else widths.most_common(1)[0][0]
    model_row = "the first row has" if _count_numbers(head[0][1]) == width else "most rows have"

    def wrong_width(line: int, count: int) -> InputError:
        return InputError(f"line {line:,} has {count} numbers, where {model_row} {width}.")

    # "windows 7" looks like a row with a number too many. Such rows are phrases if they are the exception.
    long_rows: list[tuple[int, int]] = []
    usual_rows = 0
    for line, fields in chain(head, rows):
        count = len(fields) - 1
        if count < width or not width:
            raise wrong_width(line, count)
        if count > width and _is_number(fields[-width - 1]):
            long_rows.append((line, count))
            continue
        usual_rows += 1
        if count == width:
            yield line, fields[0].decode("utf-8-sig", "replace"), fields[1:]
    if len(long_rows) >= usual_rows and width != declared_width:
        raise wrong_width(*long_rows[0])


def _is_header(line: int, fields: list[bytes]) -> bool:
    """word2vec's, of the number of words and their width."""
    return line == 1 and len(fields) == 2 and fields[1].isdigit()


def _count_numbers(fields: list[bytes]) -> int:
    """Those that end a row, after its first word."""
    return len(list(takewhile(_is_number, reversed(fields[1:]))))


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _vector(numbers: list[bytes], line: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(numbers, np.float32)
    except ValueError:
        raise InputError(f"line {line:,} holds something that is not a finite number.") from None
