"""The Dirichlets of a topic model, for the engines and for the host. Importing this module loads no JAX.

A multinomial shares its counts out among the topics just as a Poisson factorization does among its factors.
So a Dirichlet's update is `poisson.updated_shape`, whose weights are one of the two expectations here.
"""

from typing import TYPE_CHECKING, Generic, NamedTuple

import numpy as np
from scipy.special import gammaln

from probrec.serving.posterior import Gamma
from probrec.sparse.csr import Array

if TYPE_CHECKING:
    import jax


class Dirichlets(NamedTuple, Generic[Array]):
    """One for each row of `concentration`, or one for each column."""

    concentration: Array
    total: Array  # each one's sum, in a shape that broadcasts against `concentration`

    @property
    def mean(self) -> Array:
        return self.concentration / self.total


def of_rows(concentration: Array) -> Dirichlets[Array]:
    """Documents × topics: each document's shares of the topics."""
    return Dirichlets(concentration, concentration.sum(-1, keepdims=True))


def of_columns(concentration: "jax.Array") -> "Dirichlets[jax.Array]":
    """Words × topics: each topic's chances of the words. The sum is long, and may span several devices."""
    from probrec.sparse.compiler import column_sums

    return Dirichlets(concentration, column_sums(concentration))


def expected_log(dirichlets: "Dirichlets[jax.Array]") -> "jax.Array":
    """E[log x]. The host has no use for it, as it shares counts out by the means."""
    from probrec.inference.updates.special import digamma

    return digamma(dirichlets.concentration) - digamma(dirichlets.total)


def log_normaliser(concentration: float, size: int) -> float:
    """The log of the constant in a symmetric Dirichlet's density."""
    return float(gammaln(size * concentration) - size * gammaln(concentration))


def matching_gamma(dirichlets: Dirichlets[np.ndarray], scale: np.ndarray | float, is_point: bool) -> Gamma:
    """The Gammas with the two moments of `scale` × each entry. A point estimate gets very narrow ones."""
    shares = dirichlets.mean
    mean = scale * shares
    if is_point:
        return Gamma.matching(mean, np.zeros_like(mean))
    return Gamma.matching(mean, mean * (scale - mean) / (dirichlets.total + 1))
