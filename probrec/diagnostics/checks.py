"""Does the model produce data like the real data, and are its intervals as wide as they claim?"""

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.diagnostics.rates import Rates
from probrec.sparse.simulate import simulate


def predictive_checks(
    rates: Rates, observed: sp.csr_array, draws: int, rng: np.random.Generator
) -> pd.DataFrame:
    replicas = []
    for key in jax.random.split(jax.random.key(rng.integers(2**31)), draws):
        factors = rates.draw(rng)
        theta, beta = jax.device_put((factors.user_factors, factors.item_factors))
        counts = simulate(key, theta, beta, capacity=None)
        replicas.append(_statistics(counts.to_scipy()))
    simulated, real = pd.DataFrame(replicas), pd.Series(_statistics(observed))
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
