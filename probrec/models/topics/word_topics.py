"""EM for topics and their shares, smoothed by LDA's priors: CTMP's start, and its reading of a new text."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from probrec.inference.start import neighbourhood_counts
from probrec.models.topics.ctmp import WORD_SMOOTHING
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

_SWEEPS = 30
_WORDS_OF_PRIOR = 1.0  # spread over a text's topics


def lda_start(
    matrix: sp.csr_array, words: SparseCounts, factors: int, rng: np.random.Generator
) -> tuple[jax.Array, jax.Array]:
    """Texts × topics and words × topics."""
    return _fit(words, *neighbourhood_counts(matrix, factors, rng))


def log_normaliser(concentration: float, size: int) -> float:
    """Of a symmetric Dirichlet."""
    return float(gammaln(size * concentration) - size * gammaln(concentration))


def multinomial_constant(counts: SparseCounts) -> float:
    """The terms of `multinomial_rows`' log density that depend on the counts alone."""
    lengths, log_factorials = (np.asarray(x, float) for x in (counts.user_totals, counts.log_factorials))
    return float((lengths * np.log(np.maximum(lengths, 1)) - np.maximum(lengths, 1) - log_factorials).sum())


def topics_from(counts: jax.Array) -> jax.Array:
    return (counts + WORD_SMOOTHING) / (column_sums(counts) + WORD_SMOOTHING * len(counts))


def better_topics(words: SparseCounts, shares: jax.Array, topics: jax.Array) -> jax.Array:
    return topics_from(topics * ratio_pass(words.by_item, topics, shares)[0])


@jit
def read_texts(words: SparseCounts, topics: jax.Array) -> jax.Array:
    """The shares of texts under fixed topics."""
    even = _shares_from(jnp.zeros((words.shape[0], topics.shape[1]), topics.dtype))
    return jax.lax.fori_loop(0, _SWEEPS, lambda _, shares: _better_shares(words, shares, topics), even)


def _shares_from(counts: jax.Array) -> jax.Array:
    return (counts + _WORDS_OF_PRIOR / counts.shape[1]) / (counts.sum(1, keepdims=True) + _WORDS_OF_PRIOR)


def _better_shares(words: SparseCounts, shares: jax.Array, topics: jax.Array) -> jax.Array:
    return _shares_from(shares * ratio_pass(words.by_user, shares, topics)[0])


@jit
def _fit(words: SparseCounts, text_counts: jax.Array, word_counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    def sweep(_: int, carried: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        topics = better_topics(words, *carried)
        return _better_shares(words, carried[0], topics), topics

    return jax.lax.fori_loop(0, _SWEEPS, sweep, (_shares_from(text_counts), topics_from(word_counts)))
