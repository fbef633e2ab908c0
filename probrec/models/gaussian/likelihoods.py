"""The two Gaussian likelihoods on the device: of counts with a confidence, and of standardised ratings."""

import jax
import jax.numpy as jnp
import scipy.sparse as sp

from probrec.inference.updates.ridge import Entries, count_entries, rating_entries
from probrec.models.gaussian.scale import Scale
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import with_data


def tile_entries(values: jax.Array, confidence: float | None) -> Entries[jax.Array]:
    """A tile's values are counts or, with no `confidence`, standardised ratings. A 0 is padding."""
    is_entry = (values != 0).astype(values.dtype)
    if confidence is None:
        return rating_entries(values, precision=is_entry)
    return count_entries(values, is_entry, confidence)


def used_term(confidence: float | None, counts: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For `term_sums`: what a non-zero adds to the log likelihood of a zero, and its slope."""
    entries = tile_entries(counts, confidence)
    return entries.log_likelihood(scores), entries.slope(scores)


def rated_term(ratings: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For `term_sums`: a standardised rating's log likelihood, and its slope."""
    entries = tile_entries(ratings, confidence=None)
    return entries.log_likelihood(scores), entries.slope(scores)


def gram(factors: jax.Array) -> jax.Array:
    """Factors × factors, from rows × factors."""
    return jnp.matmul(factors.T, factors, precision="highest")


def standard_ratings(matrix: sp.csr_array, centred: bool) -> tuple[SparseCounts, Scale]:
    scale = Scale.of(matrix.data, centred)
    standard = with_data(matrix, scale.standard(matrix.data))
    return SparseCounts.from_scipy(standard), scale
