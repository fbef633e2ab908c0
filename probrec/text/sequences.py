"""Text in the order of its words, for networks that read it so."""

from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from probrec.data.interactions import Interactions
from probrec.data.lexicon import Bags, Lexicon
from probrec.data.tokens import tokens
from probrec.errors import InputError
from probrec.files import FilePath
from probrec.text.encoders import Encoder, encode, open_encoder
from probrec.text.item_text import NO_WORDS, titles_of
from probrec.text.pretrained import Pretrained
from probrec.text.word_vectors import WordVectors

MAX_WORDS = 8000
_PRINCIPAL_COMPONENTS = 32


@dataclass(frozen=True)
class Sequences:
    """Each text as token ids. A word's id is 1 more than its index in `words`, and 0 is padding."""

    words: pd.Index
    tokens: np.ndarray  # texts × positions

    @classmethod
    def learn(cls, data: Interactions, length: int) -> Self:
        """Every item's text, over the commonest words of the items that have rows."""
        titles = titles_of(data).tolist()
        lexicon = Lexicon.learn(Bags.of(titles), data.used_items, weighted=False)
        if lexicon.words.empty:
            raise InputError(NO_WORDS)
        return cls.of(titles, lexicon.words[:MAX_WORDS], length)

    @classmethod
    def of(cls, texts: list[str], words: pd.Index, length: int) -> Self:
        """Each text's first `length` words that are among `words`."""
        id_of_word = {word: number for number, word in enumerate(words, start=1)}

        @cache
        def ids_of_run(run: str) -> list[int]:
            return [id_of_word[word] for word in tokens(run) if word in id_of_word]

        def ids_of_text(text: str) -> list[int]:
            ids = chain.from_iterable(ids_of_run(run) for run in text.split())
            return list(islice(ids, length))

        sequences = [ids_of_text(text) for text in texts]
        longest = max(map(len, sequences), default=0)
        padded = np.zeros((len(texts), max(longest, 1)), np.int32)
        for row, ids in enumerate(sequences):
            padded[row, : len(ids)] = ids
        return cls(words, padded)

    @property
    def size(self) -> int:
        """The number of token ids, with that of the padding."""
        return len(self.words) + 1

    def embedding(self, path: FilePath | None, width: int) -> np.ndarray:
        """A row for each token id: from a file of word vectors, or zeros where that has none."""
        if path is None:
            return np.zeros((self.size, width), np.float32)
        word_vectors = WordVectors.read(Path(path).expanduser(), set(self.words))
        rows = np.append(-1, word_vectors.words.get_indexer(self.words))
        has_vector = rows >= 0
        return word_vectors.vectors[rows] * has_vector[:, None]


class TokenFeatures(NamedTuple):
    features: np.ndarray  # items × positions × components, padded with zeros
    lengths: np.ndarray  # each item's number of tokens


def token_features(encoder: Encoder, data: Interactions, length: int) -> TokenFeatures:
    """The principal components of a frozen encoder's vectors, for each item's first `length` tokens."""
    vectors_by_item = _token_vectors(encoder, titles_of(data, encoder), length)
    lengths = np.array([len(vectors) for vectors in vectors_by_item], np.int32)
    if not lengths.any():
        raise InputError("The encoder knows none of the words of the items.")
    components = _principal_components(np.concatenate(vectors_by_item))
    is_token = np.arange(lengths.max()) < lengths[:, None]
    features = np.zeros((*is_token.shape, components.shape[1]), np.float32)
    features[is_token] = components
    return TokenFeatures(features, lengths)


def _token_vectors(encoder: Encoder, titles: pd.Series, length: int) -> list[np.ndarray]:
    """For each item, tokens × width. An encoder that has no tokens gives each item a single one."""
    texts = titles.tolist()
    bags = Bags.of(texts)
    encoder = open_encoder(encoder, bags)
    if isinstance(encoder, Pretrained):
        return encoder.encode_tokens(texts, length)
    if isinstance(encoder, WordVectors):
        sequences = Sequences.of(texts, encoder.words, length)
        return [encoder.vectors[ids[ids > 0] - 1] for ids in sequences.tokens]
    return list(encode(encoder, titles, bags)[:, None])


def _principal_components(vectors: np.ndarray) -> np.ndarray:
    """Rows × components, with a standard deviation of 1 over all. It centres `vectors` in place."""
    vectors -= vectors.mean(axis=0)
    axes = np.linalg.eigh(vectors.T @ vectors).eigenvectors  # by ascending variance
    components = vectors @ axes[:, -_PRINCIPAL_COMPONENTS:]
    return components / (components.std() or 1)
