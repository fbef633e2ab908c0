"""Simulation-based calibration (Talts et al. 2018): is the truth spread evenly among a posterior's draws?"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from scipy import stats

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData
from probrec.diagnostics.predictive import factor_posterior
from probrec.distributions.base import FactorLikelihood
from probrec.distributions.traces import ModelFunction, Trace
from probrec.errors import InputError
from probrec.serving.fitted import Fitted
from probrec.serving.uncertainty import Rates

_DRAWS = 200
_INTERVAL = 0.9

Fitter = Callable[[Interactions, int], Fitted]  # from the data and a seed


class Ranks(NamedTuple):
    ranks: pd.DataFrame  # runs × quantities: the share of the draws below the truth
    summary: pd.DataFrame  # by quantity: coverage of the 90% interval, and a p-value for uniform ranks


class _Simulation(NamedTuple):
    rates: np.ndarray  # users × items
    data: Interactions


def rank_truths(model: ModelFunction, blank: ModelData, fit: Fitter, runs: int, seed: int) -> Ranks:
    """Each run simulates data of the size of `blank` from the model's prior, and fits them."""
    rows = []
    for run, key in enumerate(jax.random.split(jax.random.key(seed), runs)):
        truth = _simulate(model, blank, key)
        if not truth.data.total:
            continue  # leaving runs out by their data does not bias the ranks
        posterior = factor_posterior(fit(truth.data, seed + run)).rates
        drawn = _quantities(_draw_rates(posterior, np.random.default_rng([seed, run])))
        true = _quantities(truth.rates[None]).iloc[0]
        rows.append((drawn < true).mean())
    if not rows:
        raise InputError("The prior gave no counts at all. Simulate more users and items.")
    ranks = pd.DataFrame(rows).rename_axis("run")
    return Ranks(ranks, _summarise(ranks))


def _simulate(model: ModelFunction, blank: ModelData, key: jax.Array) -> _Simulation:
    trace: Trace = handlers.trace(handlers.seed(model, key)).get_trace(blank)
    site = next(message for message in trace.values() if isinstance(message.get("fn"), FactorLikelihood))
    likelihood = site["fn"]
    rates = likelihood.user_factors @ likelihood.item_factors.T
    return _Simulation(np.asarray(rates), Interactions.from_sparse(site["value"].to_scipy()))


def _draw_rates(posterior: Rates, rng: np.random.Generator) -> np.ndarray:
    """Draws × users × items."""
    chains = rng.integers(posterior.theta.shape[0], size=_DRAWS)
    theta = posterior.theta.draw(rng, chains)
    beta = posterior.beta.draw(rng, chains)
    return np.einsum("duk,dik->dui", theta, beta)


def _quantities(rates: np.ndarray) -> pd.DataFrame:
    """A row for each draw. Only the first user and the first item count, so that ranks are independent."""
    quantities = {
        "pair_rate": rates[:, 0, 0],
        "user_total": rates[:, 0].sum(1),
        "item_total": rates[:, :, 0].sum(1),
        "total": rates.sum((1, 2)),
    }
    return pd.DataFrame(quantities)


def _summarise(ranks: pd.DataFrame) -> pd.DataFrame:
    is_covered = (ranks - 0.5).abs() <= _INTERVAL / 2
    p_values = ranks.apply(lambda column: stats.kstest(column, "uniform").pvalue)
    return pd.DataFrame({"covered": is_covered.mean(), "p_value": p_values})
