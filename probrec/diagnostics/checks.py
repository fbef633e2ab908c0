"""Predictive checks: does the model produce data like the real data?"""

from collections.abc import Iterable, Iterator

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.diagnostics.predictive import Likelihood, on_one_pair
from probrec.distributions.base import Levels
from probrec.serving.uncertainty import Rates
from probrec.sparse.csr import entry_rows, row_means, with_data

_QUANTILES = {"10%": 0.1, "median": 0.5, "90%": 0.9, "most": 1.0}


def replicas(rates: Rates, likelihood: Likelihood, draws: int, seed: int) -> Iterator[sp.csr_array]:
    """Simulated copies of the training data, each from its own draw of the factors."""
    rng = np.random.default_rng(seed)
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), draws)
    for key in keys:
        factors = rates.draw(rng)
        counts = likelihood(factors.user_factors, factors.item_factors).sample(key)
        yield counts.to_scipy()


def rating_replicas(
    rates: Rates, likelihood: Likelihood, ratings: sp.csr_array, levels: Levels, draws: int, seed: int
) -> Iterator[sp.csr_array]:
    """The same, for the pairs that were rated."""
    rng = np.random.default_rng(seed)
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), draws)
    draw_values = jax.jit(lambda key, scores: on_one_pair(likelihood).pair_draws(key, scores, levels))
    for key in keys:
        scores = rates.draw(rng).pair_scores(entry_rows(ratings), ratings.indices)
        yield with_data(ratings, np.array(draw_values(key, scores), np.float32))


def predictive_checks(
    observed: sp.csr_array, copies: Iterable[sp.csr_array], are_ratings: bool
) -> pd.DataFrame:
    """Each statistic of the observed values, beside its mean and its range in the copies."""
    statistics = _rating_statistics if are_ratings else _count_statistics
    simulated = pd.DataFrame([statistics(copy) for copy in copies])
    columns = {
        "observed": pd.Series(statistics(observed)),
        "mean": simulated.mean(),
        "lower": simulated.min(),
        "upper": simulated.max(),
    }
    return pd.DataFrame(columns).rename_axis("statistic")


def _rating_statistics(ratings: sp.csr_array) -> dict[str, float]:
    return {
        "mean rating": ratings.data.mean(dtype=float),
        "standard deviation": ratings.data.std(dtype=float),
        **_quantiles("rating", ratings.data),
        "spread of the users' means": float(row_means(ratings).std()),
        "spread of the items' means": float(row_means(ratings.T.tocsr()).std()),
    }


def _count_statistics(counts: sp.csr_array) -> dict[str, float]:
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
