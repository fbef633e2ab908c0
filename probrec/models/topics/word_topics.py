"""Topics of the items' text alone, by the updates of LDA's warm-up: CTMP's start, and how it reads new text.

The estimates are the Dirichlets' means. Shares are texts × topics, and topics are words × topics.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from probrec.inference.start import neighbourhood_counts
from probrec.inference.sweeps import WARM_UP_SWEEPS
from probrec.inference.updates import dirichlet
from probrec.inference.updates.poisson import updated_shape
from probrec.sparse.compiler import jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import product, ratio_pass

WORD_SMOOTHING = 0.01  # a topic's prior count of each word
_PRIOR_WORDS_PER_TEXT = 1.0  # spread over a text's topics


class WordTopics(NamedTuple):
    shares: jax.Array
    topics: jax.Array


def fit_word_topics(
    matrix: sp.csr_array, words: SparseCounts, n_topics: int, rng: np.random.Generator
) -> WordTopics:
    """`matrix` and `words` are the same counts, on the host and on the device."""
    text_counts, word_counts = neighbourhood_counts(matrix, n_topics, rng)
    return _warm_up(words, text_counts, word_counts)


@jit
def infer_shares(words: SparseCounts, topics: jax.Array | np.ndarray) -> jax.Array:
    """The shares of these texts, with the topics held as they are."""
    n_topics = topics.shape[1]
    even = jnp.full((words.shape[0], n_topics), 1 / n_topics, topics.dtype)

    def sweep(_: jax.Array, shares: jax.Array) -> jax.Array:
        return _updated_shares(words, shares, jnp.asarray(topics))

    return jax.lax.fori_loop(0, WARM_UP_SWEEPS, sweep, even)


def updated_topics(words: SparseCounts, shares: jax.Array, topics: jax.Array) -> jax.Array:
    """The EM step, in which a word's count is shared out by its text's shares and by the old topics."""
    ratio_sums, _ = ratio_pass(words.by_item, topics, shares)
    return dirichlet.of_columns(updated_shape(WORD_SMOOTHING, topics, ratio_sums)).mean


def topics_by_shares(words: SparseCounts, shares: jax.Array) -> jax.Array:
    """The step of CTMP's paper, in which a word's count is shared out by its text's shares alone."""
    word_counts = product(words.by_item, words.shape[1], shares)
    return dirichlet.of_columns(WORD_SMOOTHING + word_counts).mean


def _updated_shares(words: SparseCounts, shares: jax.Array, topics: jax.Array) -> jax.Array:
    prior = _PRIOR_WORDS_PER_TEXT / shares.shape[1]
    ratio_sums, _ = ratio_pass(words.by_user, shares, topics)
    return dirichlet.of_rows(updated_shape(prior, shares, ratio_sums)).mean


@jit
def _warm_up(words: SparseCounts, text_counts: np.ndarray, word_counts: np.ndarray) -> WordTopics:
    def sweep(_: jax.Array, fit: WordTopics) -> WordTopics:
        topics = updated_topics(words, fit.shares, fit.topics)
        return WordTopics(_updated_shares(words, fit.shares, topics), topics)

    share_prior = _PRIOR_WORDS_PER_TEXT / text_counts.shape[1]
    shares = dirichlet.of_rows(share_prior + jnp.asarray(text_counts)).mean
    topics = dirichlet.of_columns(WORD_SMOOTHING + jnp.asarray(word_counts)).mean
    return jax.lax.fori_loop(0, WARM_UP_SWEEPS, sweep, WordTopics(shares, topics))
