"""Does a fit use all its factors?

A factor is judged by the observed counts that it explains. Its expected counts would include its prior's.
"""

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import digamma, entr, softmax

from probrec.serving.posterior import Gamma, Marginal
from probrec.sparse.compiler import jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

MIN_LIVE_SHARE = 0.01  # of an even share


def factor_use(theta: Gamma, beta: Gamma, observed: sp.csr_array) -> pd.DataFrame:
    """A row for each factor of each chain."""
    counts = SparseCounts.from_scipy(observed)
    frames = []
    for chain in range(theta.shape[0]):
        allocated = _allocate_counts(counts, _weights(theta, chain), _weights(beta, chain))
        frames.append(_frame(chain, *jax.device_get(allocated)))
    return pd.concat(frames, ignore_index=True)


def signed_factor_use(theta: Marginal, beta: Marginal) -> pd.DataFrame:
    """With no counts to share out, a factor is judged by its sum of squares over all the pairs' scores."""
    frames = []
    for chain, (users, items) in enumerate(zip(theta.mean**2, beta.mean**2, strict=True)):
        frames.append(_frame(chain, users * items.sum(0), items * users.sum(0)))
    return pd.concat(frames, ignore_index=True)


def _frame(chain: int, by_user: np.ndarray, by_item: np.ndarray) -> pd.DataFrame:
    totals = by_user.sum(0, dtype=float) + 1e-30
    share = totals / totals.sum()
    columns = {
        "chain": chain,
        "factor": range(len(totals)),
        "share": share,
        "users": _effective_rows(by_user / totals),
        "items": _effective_rows(by_item / totals),
        "dead": share < MIN_LIVE_SHARE / len(totals),
    }
    return pd.DataFrame(columns)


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
