"""The ridge regression of one user's or one item's factors x on those of the other side.

The row's best x solves `precision @ x = rhs`. An entry of the row, whose column has the factors z, adds a
multiple of z zᵀ to the precision, and a multiple of z to the right-hand side. This module says which
multiples, with plain operators, so it serves JAX's tiles and NumPy's padded rows alike.
"""

from dataclasses import dataclass
from typing import Generic

from probrec.sparse.csr import Array


@dataclass(frozen=True)
class Entries(Generic[Array]):
    """What each entry adds to its row's regression. Padding adds nothing."""

    precision: Array  # the multiple of z zᵀ
    rhs: Array  # the multiple of z
    target: Array  # the value that the score x · z should have

    def log_likelihood(self, scores: Array) -> Array:
        """What each entry adds to the log likelihood, without the Normal's normalising constant."""
        return (self.rhs * (2 * scores - self.target) - self.precision * scores**2) / 2

    def slope(self, scores: Array) -> Array:
        """The derivative of `log_likelihood` in the scores."""
        return self.rhs - self.precision * scores


def count_entries(counts: Array, is_entry: Array, confidence: float) -> Entries[Array]:
    """A used pair is an observation of 1, with the precision 1 + confidence × count.

    Every other pair is an observation of 0 with the precision 1. The caller adds those for all the pairs at
    once, as the other side's Gram matrix, so an entry adds only what it has beyond a zero.
    """
    extra_precision = confidence * counts
    return Entries(precision=extra_precision, rhs=extra_precision + is_entry, target=is_entry)


def rating_entries(ratings: Array, precision: Array) -> Entries[Array]:
    """A rating is an observation with this precision, which is 0 in the padding. Other pairs say nothing."""
    return Entries(precision=precision, rhs=precision * ratings, target=ratings)
