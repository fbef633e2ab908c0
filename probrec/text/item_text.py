"""The items' text as numbers, with all that it takes to encode more items in the same way."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.notes import tally
from probrec.errors import InputError
from probrec.text.encoders import encode, in_place_of, open_encoder
from probrec.text.lexicon import Bags, Lexicon
from probrec.text.pretrained import Pretrained
from probrec.text.word_vectors import WordVectors

if TYPE_CHECKING:
    from probrec.sparse.counts import TextData


def titles_of(data: Interactions, encoder: Any = None) -> pd.Series:
    """An encoder that is a matrix needs none."""
    if data.titles is None and (encoder is None or callable(encoder) or np.ndim(encoder) == 0):
        raise InputError("This model needs the items' text. Give it with items= and text= (--items, --text).")
    return pd.Series("", data.items.ids) if data.titles is None else data.titles


@dataclass(frozen=True, eq=False)
class ItemText:
    """`words` and `vectors` have a row for each item. Either may be missing, with what makes it."""

    lexicon: Lexicon | None = None
    words: sp.csr_array | None = None
    encoder: Any = None  # `WordVectors`, `Pretrained`, or a function; a matrix is not kept
    vectors: np.ndarray | None = None
    centre: np.ndarray | None = None
    scale: float = 1.0
    notes: tuple[str, ...] = ()

    @classmethod
    def learn(cls, data: Interactions, words: str | None, encoder: Any = None) -> "ItemText":
        """From the items that have rows. `words` is "counts", "weights" or None."""
        titles = titles_of(data, encoder)
        bags, text = Bags.of(titles.tolist()), cls()
        if words and len((lexicon := Lexicon.learn(bags, data.used_items, words == "weights")).words):
            text = cls(lexicon, lexicon.encode(bags))
        if encoder is not None:
            encoder = open_encoder(encoder, bags)
            vectors = encode(encoder, titles, bags)
            known = vectors[data.used_items][vectors[data.used_items].any(1)]
            if not len(known):
                raise InputError("The encoder knows none of the words of the items that have rows.")
            # One scale for all columns, so that a row's typical length is 1, as it is for the words.
            text = replace(text, centre=known.mean(0), scale=float(np.sqrt(known.var(0).sum())) or 1.0)
            is_kept = isinstance(encoder, WordVectors | Pretrained) or callable(encoder)
            text = replace(text, encoder=encoder if is_kept else None, vectors=text._standard(vectors))
        if text.words is None and text.vectors is None:
            raise InputError("No item that has rows has a word in its text.")
        return text._noted(bags)

    def of(self, titles: pd.Series, encoder: Any = None) -> Self:
        """Other items, encoded in the same way."""
        bags, vectors = Bags.of(titles.tolist()), None
        if self.vectors is not None:
            encoder = open_encoder(in_place_of(self.encoder, encoder), bags)
            if encoder is None:
                raise InputError(
                    "The encoder was a matrix, or a function, which a model file cannot hold. "
                    "Give the function, or the new items' rows, as encoder=."
                )
            vectors = self._standard(encode(encoder, titles, bags))
        return replace(self, words=self.lexicon and self.lexicon.encode(bags), vectors=vectors)._noted(bags)

    def rows(self, rows: np.ndarray) -> Self:
        words, vectors = (None if x is None else x[rows] for x in (self.words, self.vectors))
        return replace(self, words=words, vectors=vectors)

    def followed_by(self, other: Self) -> Self:
        words = None if self.words is None else sp.vstack([self.words, other.words], format="csr")
        vectors = None if self.vectors is None else np.concatenate([self.vectors, np.asarray(other.vectors)])
        return replace(self, words=words, vectors=vectors)

    def on_device(self) -> "TextData":
        import jax

        from probrec.sparse.counts import SparseCounts, TextData

        with jax.ensure_compile_time_eval():
            words = None if self.words is None else SparseCounts.from_scipy(self.words)
            return TextData(words, jax.device_put(self.vectors))

    def _standard(self, vectors: np.ndarray) -> np.ndarray:
        assert self.centre is not None
        if vectors.shape[1] != len(self.centre):
            raise InputError(f"The encoder gives {vectors.shape[1]} numbers an item, not {len(self.centre)}.")
        return (vectors - self.centre) / np.float32(self.scale) * vectors.any(1, keepdims=True)

    def _noted(self, bags: Bags) -> Self:
        known = np.zeros(bags.counts.shape[0], bool)
        unknown = {}
        if self.lexicon and self.words is not None:
            known |= np.diff(self.words.indptr) > 0
            unknown["words outside the vocabulary"] = (~bags.words.isin(self.lexicon.words)).sum()
        if self.vectors is not None:
            known |= self.vectors.any(1)
        if isinstance(self.encoder, WordVectors):
            unknown["words with no vector"] = (~bags.words.isin(self.encoder.words)).sum()
        counts = {"items with no usable text fall back on the prior": (~known).sum(), **unknown}
        return replace(self, notes=tuple(tally(counts)))
