"""Latent Dirichlet allocation (Blei, Ng and Jordan 2003), with a user as a document and an item as a word."""

import jax
import jax.numpy as jnp

from probrec.models.likelihoods import PoissonFactorization


def multinomial_rows(shares: jax.Array, topics: jax.Array, lengths: jax.Array) -> PoissonFactorization:
    """Poisson counts whose rates add up to a row's length are its multinomial, times a constant."""
    return PoissonFactorization(shares * jnp.maximum(lengths, 1)[:, None], topics.T)
