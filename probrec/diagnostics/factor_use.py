"""Does a fit use all its factors?

A factor is judged by the observed counts that it explains. Its expected counts would include its prior's.
"""

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import digamma, entr, softmax

from probrec.serving.posterior import Gamma
from probrec.sparse.compiler import jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

MIN_LIVE_SHARE = 0.01  # of an even share


def factor_use(theta: Gamma, beta: Gamma, observed: sp.csr_array) -> pd.DataFrame:
    """A row for each factor of each chain."""
    counts = SparseCounts.from_scipy(observed)
    n_chains, _, n_factors = theta.shape
    frames = []
    for chain in range(n_chains):
        allocated = _allocate_counts(counts, _weights(theta, chain), _weights(beta, chain))
        by_user, by_item = jax.device_get(allocated)
        totals = by_user.sum(0, dtype=float) + 1e-30
        share = totals / totals.sum()
        columns = {
            "chain": chain,
            "factor": range(n_factors),
            "share": share,
            "users": _effective_rows(by_user / totals),
            "items": _effective_rows(by_item / totals),
            "dead": share < MIN_LIVE_SHARE / n_factors,
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def _weights(factors: Gamma, chain: int) -> jax.Array:
    """Rows × factors, in proportion to the geometric means."""
    mean_logs = digamma(factors.concentration[chain]) - np.log(factors.rate[chain])
    return jax.device_put(softmax(mean_logs, axis=1) + np.float32(1e-15))


@jit
def _allocate_counts(counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The counts that each factor explains: users × factors, and items × factors."""
    by_user = theta * ratio_pass(counts.by_user, theta, beta).gradient
    by_item = beta * ratio_pass(counts.by_item, beta, theta).gradient
    return by_user, by_item


def _effective_rows(shares: np.ndarray) -> np.ndarray:
    """The perplexity of each column."""
    return np.exp(entr(shares).sum(0))
