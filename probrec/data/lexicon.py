"""The catalogue's own words, and each text's counts of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from probrec.data.tokens import tokens

MAX_WORDS = 50_000
_STEM_LENGTH = 5


class Bags(NamedTuple):
    """Some texts as bags of words, over all the words that occur in them."""

    counts: sp.csr_array  # texts × words
    words: pd.Index

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Bags":
        """Each distinct run of characters between spaces is tokenised once, however often it occurs."""
        runs_by_text = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        runs = runs_by_text.values.dictionary_encode()
        distinct_runs = pd.Index(runs.dictionary.to_pylist())
        counts = _csr_of_ones(runs.indices.to_numpy(), runs_by_text.offsets.to_numpy(), len(distinct_runs))
        return cls(counts, distinct_runs)._expanded(tokens)

    def with_stems(self) -> "Bags":
        """Each word also counts for its first letters, which joins its inflections in many languages."""
        return self._expanded(_word_and_stem)

    def over(self, words: pd.Index) -> sp.csr_array:
        """The counts of these words alone, in their order."""
        columns = words.get_indexer(self.words)
        is_kept = columns >= 0
        row_starts = np.append(0, np.cumsum(is_kept))
        selection = _csr_of_ones(columns[is_kept], row_starts, len(words))  # own words × `words`
        return self.counts @ selection

    def count_outside(self, words: pd.Index) -> int:
        """How many of the bags' distinct words are not among these."""
        return int(np.count_nonzero(~self.words.isin(words)))

    def _expanded(self, parts_of: Callable[[str], list[str]]) -> "Bags":
        """Each word's count goes to every one of its parts."""
        parts = [parts_of(word) for word in self.words.tolist()]
        all_parts = pd.Index(list(chain.from_iterable(parts)), dtype=object)
        columns, new_words = pd.factorize(all_parts)
        row_starts = np.cumsum([0, *map(len, parts)])
        expansion = _csr_of_ones(columns, row_starts, len(new_words))  # own words × new words
        return Bags(self.counts @ expansion, new_words)


@dataclass(frozen=True)
class Lexicon:
    """With `rarity`, a text becomes TF-IDF weights of its words and their stems; without, plain counts."""

    words: pd.Index
    rarity: np.ndarray | None  # each word's inverse document frequency

    @classmethod
    def learn(cls, bags: Bags, rows: np.ndarray, weighted: bool) -> Self:
        """The words of these rows, commonest first."""
        if weighted:
            bags = bags.with_stems()
        document_frequency = np.bincount(bags.counts[rows].indices, minlength=len(bags.words))
        n_words = min(int(np.count_nonzero(document_frequency)), MAX_WORDS)
        kept = np.argsort(-document_frequency, kind="stable")[:n_words]
        if not weighted:
            return cls(bags.words[kept], None)
        idf = 1 + np.log((1 + len(rows)) / (1 + document_frequency[kept]), dtype=np.float32)
        return cls(bags.words[kept], idf)

    def encode(self, bags: Bags) -> sp.csr_array:
        """Texts × words. A row of weights has length 1."""
        if self.rarity is None:
            return bags.over(self.words)
        weights = bags.with_stems().over(self.words)
        weights.data = (1 + np.log(weights.data)) * self.rarity[weights.indices]
        norms = np.sqrt(weights.power(2).sum(axis=1))
        weights.data /= np.repeat(norms, np.diff(weights.indptr))
        return weights


def _word_and_stem(word: str) -> list[str]:
    """A stem ends in a hyphen, which tells it from a word."""
    if len(word) < _STEM_LENGTH or not word.isalpha():
        return [word]
    return [word, f"{word[:_STEM_LENGTH]}-"]


def _csr_of_ones(columns: np.ndarray, row_starts: np.ndarray, n_columns: int) -> sp.csr_array:
    ones = np.ones(len(columns), np.float32)
    return sp.csr_array((ones, columns, row_starts), shape=(len(row_starts) - 1, n_columns))
