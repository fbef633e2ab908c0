"""The multinomial likelihood of documents, declared as a Poisson factorization so that it stays sparse."""

import jax
import jax.numpy as jnp
import numpy as np

from probrec.distributions.counts import PoissonFactorization
from probrec.sparse.counts import SparseCounts


def multinomial_rows(shares: jax.Array, topics: jax.Array, lengths: jax.Array) -> PoissonFactorization:
    """Poisson counts whose rates add up to a document's length are its multinomial, times a constant.

    `shares` is documents × topics, and `topics` is topics × words.
    """
    return PoissonFactorization(shares * jnp.maximum(lengths, 1)[:, None], topics.T)


def multinomial_constant(counts: SparseCounts) -> float:
    """The terms of that log density which depend on the counts alone."""
    lengths = np.asarray(counts.user_totals, float)
    log_factorials = np.asarray(counts.log_factorials, float)
    total_rates = np.maximum(lengths, 1)
    return float((lengths * np.log(total_rates) - total_rates - log_factorials).sum())
