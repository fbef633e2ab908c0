"""Does the model produce data like the real data, and does it use all its factors?"""

from collections.abc import Iterable, Iterator

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import digamma, entr, softmax

from probrec.diagnostics.predictive import Likelihood
from probrec.serving.uncertainty import Rates
from probrec.sparse.compiler import jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

_DEAD = 0.01  # of an even share


def replicas(rates: Rates, likelihood: Likelihood, draws: int, seed: int) -> Iterator[sp.csr_array]:
    """Simulated copies of the training data."""
    rng = np.random.default_rng(seed)
    for key in jax.random.split(jax.random.key(rng.integers(2**31)), draws):
        factors = rates.draw(rng)
        yield likelihood(factors.user_factors, factors.item_factors).sample(key).to_scipy()


def predictive_checks(observed: sp.csr_array, copies: Iterable[sp.csr_array]) -> pd.DataFrame:
    simulated, real = pd.DataFrame(map(_statistics, copies)), pd.Series(_statistics(observed))
    summary = {"observed": real, "mean": simulated.mean(), "lower": simulated.min(), "upper": simulated.max()}
    return pd.DataFrame(summary).rename_axis("statistic")


def _statistics(counts: sp.csr_array) -> dict[str, float]:
    used = counts > 0
    statistics = {
        "total count": counts.sum(dtype=float),
        "density": used.nnz / (counts.shape[0] * counts.shape[1]),
        "share of counts above 1": (counts > 1).nnz / max(used.nnz, 1),
    }
    for name, axis in (("items a user", 1), ("users an item", 0)):
        quantiles = np.quantile(used.sum(axis=axis), [0.1, 0.5, 0.9, 1])
        statistics |= {
            f"{name}, {label}": q
            for label, q in zip(("10%", "median", "90%", "most"), quantiles, strict=True)
        }
    return statistics


def factor_use(rates: Rates, observed: sp.csr_array) -> pd.DataFrame:
    """By the observed counts that each factor explains. Its expected counts would include its prior's."""
    counts, frames = SparseCounts.from_scipy(observed), []
    for chain in range(rates.theta.shape[0]):
        weights = (
            softmax(digamma(q.concentration[chain]) - np.log(q.rate[chain]), axis=1) + np.float32(1e-15)
            for q in (rates.theta, rates.beta)
        )
        by_user, by_item = jax.device_get(_share_out(counts, *weights))
        totals = by_user.sum(0, dtype=float) + 1e-30
        users, items = (np.exp(entr(x / totals).sum(0)) for x in (by_user, by_item))
        share = totals / totals.sum()
        columns = {"share": share, "users": users, "items": items, "dead": share < _DEAD / len(share)}
        frames.append(pd.DataFrame({"chain": chain, "factor": range(len(share)), **columns}))
    return pd.concat(frames, ignore_index=True)


@jit
def _share_out(counts: SparseCounts, theta: jax.Array, beta: jax.Array) -> tuple[jax.Array, jax.Array]:
    by_user, by_item = ratio_pass(counts.by_user, theta, beta)[0], ratio_pass(counts.by_item, beta, theta)[0]
    return theta * by_user, beta * by_item
