"""A starting point for any non-negative factorization.

From noise, coordinate ascent spends dozens of sweeps breaking the symmetry between factors, and small
prior shapes freeze whatever it finds first. Here each factor begins as one random user's neighbourhood.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.inference.updates.poisson import TINY

_NOISE = 0.01  # at most this much is added to a user's shares, which add up to 1


class FactorCounts(NamedTuple):
    """Each row's total count, shared out among the factors."""

    users: np.ndarray  # users × factors
    items: np.ndarray  # items × factors


def neighbourhood_counts(matrix: sp.csr_array, factors: int, rng: np.random.Generator) -> FactorCounts:
    """A user's share of a factor is their overlap with the random user who anchors it."""
    user_totals = matrix.sum(axis=1)
    item_totals = matrix.sum(axis=0)
    active_users = np.flatnonzero(user_totals)
    anchors = rng.choice(active_users, factors, replace=len(active_users) < factors)
    # Items × factors. A popular item says less of a taste, so it weighs less.
    tastes = matrix[anchors].toarray().T / np.sqrt(item_totals + 1)[:, None]

    shares = matrix @ np.ascontiguousarray(tastes)  # users × factors
    shares /= shares.sum(axis=0)
    shares /= shares.sum(axis=1, keepdims=True) + TINY
    # Noise reaches users who share nothing with an anchor, and parts factors that have the same anchor.
    shares += rng.random(shares.shape, np.float32) * np.float32(_NOISE / factors)
    shares /= shares.sum(axis=1, keepdims=True) + TINY

    item_counts = matrix.T @ shares
    shares *= user_totals[:, None]  # in place, as this may be the largest array of a fit
    return FactorCounts(shares, item_counts)
