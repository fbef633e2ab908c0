"""Text in the order of its words, for networks that read it so."""

from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.text import pretrained
from probrec.text.encoders import encode, open_encoder
from probrec.text.item_text import titles_of
from probrec.text.lexicon import Bags, Lexicon
from probrec.text.tokens import tokens
from probrec.text.word_vectors import WordVectors

MOST_WORDS = 8000
_COMPONENTS = 32


@dataclass(frozen=True)
class Sequences:
    words: pd.Index
    tokens: np.ndarray  # texts × places: 1 + a word's index, and then 0s

    @classmethod
    def learn(cls, data: Interactions, length: int) -> "Sequences":
        """Over the commonest words of the items that have rows."""
        titles = titles_of(data).tolist()
        words = Lexicon.learn(Bags.of(titles), data.used_items, False).words[:MOST_WORDS]
        if words.empty:
            raise InputError("No item that has rows has a word in its text.")
        return cls.of(titles, words, length)

    @classmethod
    def of(cls, texts: list[str], words: pd.Index, length: int) -> "Sequences":
        numbers = {word: number for number, word in enumerate(words, 1)}
        of_run = cache(lambda run: [numbers[word] for word in tokens(run) if word in numbers])
        rows = [list(islice(chain.from_iterable(map(of_run, text.split())), length)) for text in texts]
        found = np.zeros((len(rows), max(1, *map(len, rows))), np.int32)
        for places, row in zip(found, rows, strict=True):
            places[: len(row)] = row
        return cls(words, found)

    @property
    def size(self) -> int:
        return len(self.words) + 1

    def embedding(self, path: Any, width: int) -> np.ndarray:
        """A row for each token: from a file of word vectors, or zeros."""
        if path is None:
            return np.zeros((self.size, width), np.float32)
        found = WordVectors.read(Path(path).expanduser(), set(self.words))
        places = np.append(-1, found.words.get_indexer(self.words))
        return found.vectors[places] * (places >= 0)[:, None]


def token_features(encoder: Any, data: Interactions, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Items × places × the main components of a frozen encoder's features, and each item's length."""
    titles = titles_of(data, encoder)
    encoder = open_encoder(encoder, bags := Bags.of(titles.tolist()))
    if isinstance(encoder, pretrained.Pretrained):
        texts = pretrained.encode_tokens(encoder, titles.tolist(), length)
    elif isinstance(encoder, WordVectors):
        texts = [
            encoder.vectors[row[row > 0] - 1]
            for row in Sequences.of(titles.tolist(), encoder.words, length).tokens
        ]
    else:  # one vector an item
        texts = list(encode(encoder, titles, bags)[:, None])
    lengths, flat = np.array(list(map(len, texts)), np.int32), np.concatenate(texts)
    if not len(flat):
        raise InputError("The encoder knows none of the words of the items.")
    flat -= flat.mean(0)
    flat = flat @ np.linalg.eigh(flat.T @ flat)[1][:, -_COMPONENTS:]
    features = np.zeros((len(texts), lengths.max(), flat.shape[1]), np.float32)
    features[np.arange(lengths.max()) < lengths[:, None]] = flat / (flat.std() or 1)
    return features, lengths
