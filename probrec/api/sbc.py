"""Simulation-based calibration (Talts et al. 2018): is the truth spread evenly among a posterior's draws?"""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from scipy import stats

from probrec.api.fitting import fit
from probrec.data.interactions import Interactions
from probrec.distributions.likelihoods import FactorLikelihood
from probrec.errors import InputError, check_count
from probrec.models.poisson.variants import as_model
from probrec.sparse.counts import ModelData

_DRAWS = 200


class Ranks(NamedTuple):
    ranks: pd.DataFrame  # runs × quantities: the share of the draws below the truth
    summary: pd.DataFrame  # by quantity: coverage of the 90% interval, and a p-value for uniform ranks


def sbc(
    model: Any, users: int = 20, items: int = 15, runs: int = 40, *, seed: int = 0, **options: Any
) -> Ranks:
    """Simulate from the prior, fit, and rank quantities that do not depend on the factors' order.

    Settings left to the data are fixed first, for a mean count of 1. `options` go to `fit`.
    """
    for name, count in (("users", users), ("items", items), ("runs", runs)):
        check_count(name, count)
    blank = ModelData(None, users, items, float(users * items), float(items))
    options.setdefault("progress", False)
    model, rows = as_model(model).resolve(blank), []
    for run, key in enumerate(jax.random.split(jax.random.key(seed), runs)):
        trace = handlers.trace(handlers.seed(model, key)).get_trace(blank)
        site = next(m for m in trace.values() if isinstance(m.get("fn"), FactorLikelihood))
        data = Interactions.from_sparse(site["value"].to_scipy())
        if data.total:  # leaving runs out by their data does not bias the ranks
            found, rng = fit(model, data, seed=seed + run, **options), np.random.default_rng([seed, run])
            assert found.structure is not None
            marginals = [found.posterior[name] for name in found.structure.factor_sites]
            chains = rng.integers(marginals[0].shape[0], size=_DRAWS)
            drawn = np.einsum("duk,dik->dui", *(q.draw(rng, chains) for q in marginals))
            truth = _quantities(np.asarray(site["fn"].user_factors @ site["fn"].item_factors.T)[None])
            rows.append((_quantities(drawn) < truth.iloc[0]).mean())
    if not rows:
        raise InputError("The prior gave no counts at all. Simulate more users and items.")
    ranks = pd.DataFrame(rows).rename_axis("run")
    p_values = ranks.apply(lambda column: stats.kstest(column, "uniform").pvalue)
    return Ranks(ranks, pd.DataFrame({"covered": ((ranks - 0.5).abs() <= 0.45).mean(), "p_value": p_values}))


def _quantities(rates: np.ndarray) -> pd.DataFrame:
    """Of the first user and the first item, so that runs give independent ranks."""
    totals = {
        "user_total": rates[:, 0].sum(1),
        "item_total": rates[:, :, 0].sum(1),
        "total": rates.sum((1, 2)),
    }
    return pd.DataFrame({"pair_rate": rates[:, 0, 0], **totals})
