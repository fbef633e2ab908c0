"""What the text autoencoder and ConvMF read of the items."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax

from probrec.data.interactions import Interactions
from probrec.models.neural.layers import Array
from probrec.sparse.counts import SparseCounts
from probrec.text.encoders import Encoder
from probrec.text.sequences import Sequences, token_features

_TOKENS_PER_TITLE = 10


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Titles:
    tokens: Array  # items × positions of token ids, or items × positions × an encoder's features
    lengths: Array
    n_words: int = field(metadata={"static": True})  # the number of token ids, or 0 with an encoder

    @classmethod
    def of(cls, data: Interactions, encoder: Encoder | None) -> Self:
        if encoder is None:
            sequences = Sequences.learn(data, _TOKENS_PER_TITLE)
            return cls(sequences.tokens, (sequences.tokens > 0).sum(1), sequences.size)
        features, lengths = token_features(encoder, data, _TOKENS_PER_TITLE)
        return cls(features, lengths, n_words=0)


class ItemInputs(NamedTuple):
    """A branch that is off has None."""

    offsets: Array  # a fixed part of each item's score
    genres: Array | None  # items × genres
    titles: Titles | None

    @property
    def n_items(self) -> int:
        return len(self.offsets)


class Documents(NamedTuple):
    """ConvMF's inputs. Its network reads only the first two."""

    tokens: Array  # items × positions
    word_vectors: Array  # token ids × width: what the embedding starts from
    values: SparseCounts | None = None  # for the whole joint: counts, or standardised ratings
    item_factors: Array | None = None  # for a minibatch: what the network is fitted to
