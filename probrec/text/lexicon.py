"""The catalogue's own words, and each text's counts of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from probrec.text.tokens import tokens

MOST_WORDS = 50_000
_STEM = 5


class Bags(NamedTuple):
    counts: sp.csr_array  # texts × words
    words: pd.Index

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Bags":
        """Each distinct run between spaces is tokenised once, however often it occurs."""
        runs = pc.utf8_split_whitespace(pa.array(texts, pa.large_string()))
        found = runs.values.dictionary_encode()
        counts = _ones(found.indices.to_numpy(), runs.offsets.to_numpy(), len(found.dictionary))
        return cls(counts, pd.Index(found.dictionary.to_pylist()))._expanded(tokens)

    def with_stems(self) -> "Bags":
        """Each word also counts for its first letters, which joins its inflections in many languages."""
        return self._expanded(lambda w: [w, f"{w[:_STEM]}-"] if len(w) >= _STEM and w.isalpha() else [w])

    def over(self, words: pd.Index) -> sp.csr_array:
        """The counts of these words alone, in their order."""
        places = words.get_indexer(self.words)
        return self.counts @ _ones(places[places >= 0], np.append(0, np.cumsum(places >= 0)), len(words))

    def _expanded(self, parts_of: Callable[[str], list[str]]) -> "Bags":
        parts = [parts_of(word) for word in self.words.tolist()]
        codes, words = pd.factorize(pd.Index([part for some in parts for part in some], dtype=object))
        return Bags(self.counts @ _ones(codes, np.cumsum([0, *map(len, parts)]), len(words)), words)


@dataclass(frozen=True)
class Lexicon:
    """With `rarity`, a text becomes TF-IDF weights of its words and their stems; without, plain counts."""

    words: pd.Index
    rarity: np.ndarray | None

    @classmethod
    def learn(cls, bags: Bags, rows: np.ndarray, weighted: bool) -> "Lexicon":
        """The words of these rows, commonest first."""
        bags = bags.with_stems() if weighted else bags
        texts = np.bincount(bags.counts[rows].indices, minlength=len(bags.words))
        kept = np.argsort(-texts, kind="stable")[: min(np.count_nonzero(texts), MOST_WORDS)]
        rarity = 1 + np.log((1 + len(rows)) / (1 + texts[kept]), dtype=np.float32)
        return cls(bags.words[kept], rarity if weighted else None)

    def encode(self, bags: Bags) -> sp.csr_array:
        if self.rarity is None:
            return bags.over(self.words)
        weights = bags.with_stems().over(self.words)
        weights.data = (1 + np.log(weights.data)) * self.rarity[weights.indices]
        weights.data /= np.repeat(np.sqrt(weights.power(2).sum(axis=1)), np.diff(weights.indptr))
        return weights


def _ones(columns: np.ndarray, starts: np.ndarray, width: int) -> sp.csr_array:
    return sp.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(starts) - 1, width))
