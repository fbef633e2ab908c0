"""A starting point for any non-negative factorization.

From noise, coordinate ascent spends dozens of sweeps breaking the symmetry between factors, and small
prior shapes freeze whatever it finds first. Here each factor begins as one random user's neighbourhood.
"""

import numpy as np
import scipy.sparse as sp

_SPREAD = 0.01


def neighbourhood_counts(
    matrix: sp.csr_array, factors: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's and each item's total count, shared out among the factors."""
    user_totals, item_totals = matrix.sum(axis=1), matrix.sum(axis=0)
    active = np.flatnonzero(user_totals)
    founders = rng.choice(active, factors, replace=len(active) < factors)
    tastes = matrix[founders].toarray().T / np.sqrt(item_totals + 1)[:, None]

    shares = matrix @ np.ascontiguousarray(tastes)
    shares /= shares.sum(axis=0)
    shares /= shares.sum(axis=1, keepdims=True) + np.float32(1e-30)
    # Noise reaches users who share nothing with a founder, and parts factors with the same founder.
    shares += rng.random(shares.shape, np.float32) * np.float32(_SPREAD / factors)
    shares /= shares.sum(axis=1, keepdims=True) + np.float32(1e-30)
    item_counts = matrix.T @ shares
    shares *= user_totals[:, None]
    return shares, item_counts
