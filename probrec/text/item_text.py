"""The items' text as numbers, with all that it takes to encode more items in the same way."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.lexicon import Bags, Lexicon
from probrec.data.notes import tally
from probrec.errors import InputError
from probrec.text.encoders import Encoder, encode, in_place_of, is_reusable, open_encoder, reads_text
from probrec.text.word_vectors import WordVectors

if TYPE_CHECKING:
    from probrec.data.model_data import TextData

NO_WORDS = "No item that has rows has a word in its text."


def titles_of(data: Interactions, encoder: Encoder | None = None) -> pd.Series:
    """Each item's text by its id. The text may be blank if the encoder is a matrix, which reads none."""
    if data.titles is not None:
        return data.titles
    if encoder is None or reads_text(encoder):
        raise InputError("This model needs the items' text. Give it with items= and text= (--items, --text).")
    return pd.Series("", data.items.ids)


@dataclass(frozen=True, eq=False)
class ItemText:
    """Bags of words, an encoder's vectors, or both."""

    lexicon: Lexicon | None = None
    words: sp.csr_array | None = None  # items × the lexicon's words
    encoder: Encoder | None = None  # None if it cannot encode further items, as a matrix cannot
    vectors: np.ndarray | None = None  # items × the encoder's width, less `centre` and over `scale`
    centre: np.ndarray | None = None
    scale: float = 1.0
    notes: tuple[str, ...] = ()

    @classmethod
    def learn(
        cls, data: Interactions, words: Literal["counts", "weights"] | None, encoder: Encoder | None = None
    ) -> Self:
        """Encode every item, with a lexicon, a centre and a scale that come from the items that have rows.

        `words` asks for the words' plain counts, for their TF-IDF weights, or for no words.
        """
        titles = titles_of(data, encoder)
        bags = Bags.of(titles.tolist())
        text = cls()
        if words is not None:
            lexicon = Lexicon.learn(bags, data.used_items, weighted=words == "weights")
            if not lexicon.words.empty:
                text = cls(lexicon, lexicon.encode(bags))
        if encoder is not None:
            encoder = open_encoder(encoder, bags)
            text = text._with_vectors(encode(encoder, titles, bags), data.used_items)
            if is_reusable(encoder):
                text = replace(text, encoder=encoder)
        if text.words is None and text.vectors is None:
            raise InputError(NO_WORDS)
        return text._with_notes(bags)

    def of(self, titles: pd.Series, encoder: Encoder | None = None) -> Self:
        """Other items, encoded in the same way."""
        bags = Bags.of(titles.tolist())
        words = None if self.lexicon is None else self.lexicon.encode(bags)
        vectors = None
        if self.vectors is not None:
            encoder = in_place_of(self.encoder, encoder)
            if encoder is None:
                raise InputError(
                    "The encoder was a matrix, or a function, which a model file cannot hold. "
                    "Give the function, or the new items' rows, as encoder=."
                )
            encoder = open_encoder(encoder, bags)
            vectors = self._standardised(encode(encoder, titles, bags))
        return replace(self, words=words, vectors=vectors)._with_notes(bags)

    def rows(self, rows: np.ndarray) -> Self:
        """The items at those indices."""
        words = None if self.words is None else self.words[rows]
        vectors = None if self.vectors is None else self.vectors[rows]
        return replace(self, words=words, vectors=vectors)

    def followed_by(self, other: Self) -> Self:
        """These items and then those of `other`, which were encoded in the same way."""
        words = None if self.words is None else sp.vstack([self.words, other.words], format="csr")
        vectors = None if self.vectors is None else np.concatenate([self.vectors, np.asarray(other.vectors)])
        return replace(self, words=words, vectors=vectors)

    def on_device(self) -> "TextData":
        """What a NumPyro model reads. JAX is imported here, since loading a model file must not need it."""
        import jax

        from probrec.data.model_data import TextData
        from probrec.sparse.counts import SparseCounts

        with jax.ensure_compile_time_eval():
            words = None if self.words is None else SparseCounts.from_scipy(self.words)
            return TextData(words, jax.device_put(self.vectors))

    def _with_vectors(self, vectors: np.ndarray, used_items: np.ndarray) -> Self:
        used = vectors[used_items]
        known = used[used.any(axis=1)]
        if not len(known):
            raise InputError("The encoder knows none of the words of the items that have rows.")
        # All columns share one scale, so that a row's typical length is 1, as it is for the words.
        scale = float(np.sqrt(known.var(axis=0).sum()))
        text = replace(self, centre=known.mean(axis=0), scale=scale or 1.0)
        return replace(text, vectors=text._standardised(vectors))

    def _standardised(self, vectors: np.ndarray) -> np.ndarray:
        """A row of zeros stays so, as it means that nothing is known."""
        assert self.centre is not None
        if vectors.shape[1] != len(self.centre):
            raise InputError(f"The encoder gives {vectors.shape[1]} numbers an item, not {len(self.centre)}.")
        is_known = vectors.any(axis=1, keepdims=True)
        return (vectors - self.centre) / np.float32(self.scale) * is_known

    def _with_notes(self, bags: Bags) -> Self:
        """The notes count the items and the words that the encoding misses."""
        is_usable = np.zeros(bags.counts.shape[0], bool)
        if self.words is not None:
            is_usable |= np.diff(self.words.indptr) > 0
        if self.vectors is not None:
            is_usable |= self.vectors.any(axis=1)

        counts = {"items with no usable text fall back on the prior": int(np.count_nonzero(~is_usable))}
        if self.lexicon is not None:
            counts["words outside the vocabulary"] = bags.count_outside(self.lexicon.words)
        if isinstance(self.encoder, WordVectors):
            counts["words with no vector"] = bags.count_outside(self.encoder.words)
        return replace(self, notes=tuple(tally(counts)))
