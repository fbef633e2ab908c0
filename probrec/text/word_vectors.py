"""GloVe and word2vec text files as an encoder: the mean vector of a text's known words."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from probrec.errors import InputError
from probrec.text.lexicon import Bags
from probrec.text.tokens import normalise

COMMON_WORDS = 20_000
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
        try:
            with _open(path) as stream:
                for line, word, numbers in _rows(stream):
                    if word not in kept and (line <= COMMON_WORDS or word in wanted):
                        kept[word] = _vector(numbers, line)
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
    width = 0
    for line, raw in enumerate(stream, 1):
        fields = raw.split()
        if not fields or (line == 1 and len(fields) == 2 and fields[1].isdigit()):  # word2vec's header
            continue
        width = width or len(fields) - 1
        if len(fields) > width + 1 and not _is_number(fields[-width - 1]):  # a phrase, which no token matches
            continue
        if len(fields) != width + 1 or not width:
            raise InputError(f"line {line:,} has {len(fields) - 1} numbers, where the first row has {width}.")
        yield line, normalise(fields[0].decode("utf-8-sig", "replace")), fields[1:]


def _is_number(field: bytes) -> bool:
    try:
        return bool(np.isfinite(float(field)))
    except ValueError:
        return False


def _vector(numbers: list[bytes], line: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(numbers, np.float32)
    except ValueError:
        raise InputError(f"line {line:,} holds something that is not a finite number.") from None
