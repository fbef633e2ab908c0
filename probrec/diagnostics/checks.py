"""Predictive checks: does the model produce data like the real data?"""

from collections.abc import Iterable, Iterator

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.diagnostics.predictive import Likelihood
from probrec.serving.uncertainty import Rates

_QUANTILES = {"10%": 0.1, "median": 0.5, "90%": 0.9, "most": 1.0}


def replicas(rates: Rates, likelihood: Likelihood, draws: int, seed: int) -> Iterator[sp.csr_array]:
    """Simulated copies of the training data, each from its own draw of the factors."""
    rng = np.random.default_rng(seed)
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), draws)
    for key in keys:
        factors = rates.draw(rng)
        counts = likelihood(factors.user_factors, factors.item_factors).sample(key)
        yield counts.to_scipy()


def predictive_checks(observed: sp.csr_array, copies: Iterable[sp.csr_array]) -> pd.DataFrame:
    """Each statistic of the observed counts, beside its mean and its range in the copies."""
    simulated = pd.DataFrame([_statistics(copy) for copy in copies])
    columns = {
        "observed": pd.Series(_statistics(observed)),
        "mean": simulated.mean(),
        "lower": simulated.min(),
        "upper": simulated.max(),
    }
    return pd.DataFrame(columns).rename_axis("statistic")


def _statistics(counts: sp.csr_array) -> dict[str, float]:
    n_users, n_items = counts.shape
    used = counts > 0
    return {
        "total count": counts.sum(dtype=float),
        "density": used.nnz / (n_users * n_items),
        "share of counts above 1": (counts > 1).nnz / max(used.nnz, 1),
        **_quantiles("items a user", used.sum(axis=1)),
        **_quantiles("users an item", used.sum(axis=0)),
    }


def _quantiles(name: str, values: np.ndarray) -> dict[str, float]:
    return {f"{name}, {label}": np.quantile(values, level) for label, level in _QUANTILES.items()}
