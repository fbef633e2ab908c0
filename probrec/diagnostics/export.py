"""A corner of the posterior as an xarray DataTree, laid out as ArviZ expects."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro import handlers
from numpyro.infer import Predictive
from scipy.special import gammaln, xlogy

from probrec.diagnostics.rates import Rates
from probrec.errors import InputError
from probrec.inference.posterior import Gamma, Posterior
from probrec.sparse.counts import ModelData

MOST_BYTES = 2 * 10**9
_PAIR_ARRAYS = 7  # five in the tree, and two on the way
_ROWS_A_CHUNK = 4096

Draws = dict[str, np.ndarray]


def check_size(posterior: Posterior, users: int, items: int, draws: int) -> None:
    factors = Rates.of(posterior).theta.shape[-1]
    size = 8 * draws * (_PAIR_ARRAYS * users * items + 2 * factors * (users + items))
    if size > MOST_BYTES:
        raise InputError(
            f"{draws:,} draws of {users:,} users × {items:,} items would take {size / 1e9:,.1f} GB, "
            f"and the limit is {MOST_BYTES / 1e9:g} GB. Ask for fewer users, items or draws."
        )


def to_datatree(
    posterior: Posterior,
    model: Callable[[ModelData], None],
    rows: dict[str, np.ndarray],
    ids: dict[str, pd.Index],
    observed: np.ndarray,
    elbo: list[np.ndarray],
    draws: int,
    rng: np.random.Generator,
) -> xr.DataTree:
    """`rows` and `ids` give the chosen indices and raw ids under "user" and "item"."""
    starts = np.arange(draws) % len(elbo)
    fitted = {site: q.rows(rows[_side(site)]).draw(rng, starts) for site, q in posterior.items()}
    rates = Rates.of(posterior)
    for side, other, marginal in (("user", "item", rates.beta), ("item", "user", rates.theta)):
        exposure = fitted[f"{other}_factors"].sum(1) + _sum_of_others(marginal, rows[other]).draw(rng, starts)
        fitted[f"{side}_total"] = np.einsum("dnk,dk->dn", fitted[f"{side}_factors"], exposure)
    prior = _prior_draws(model, observed.shape, draws, rng)
    for values in (fitted, prior):
        values["rate"] = values["user_factors"].astype(float) @ values["item_factors"].swapaxes(1, 2)

    coords = {side: np.asarray(index) for side, index in ids.items()}

    def group(values: Draws, **extra: Any) -> xr.Dataset:
        variables = {
            name: (("chain", "draw", *_dims(name, x.ndim - 1)), x[None]) for name, x in values.items()
        }
        axes = {"chain": [0], "draw": np.arange(draws), **coords, **extra}
        return xr.Dataset(variables, axes, {"inference_library": "probrec"})

    rate = np.maximum(fitted["rate"], 1e-30)
    traces = (
        pd.DataFrame(elbo).rename(columns=lambda step: step + 1).rename_axis(index="start", columns="step")
    )
    return xr.DataTree.from_dict(
        {
            "posterior": group(fitted, start=("draw", starts)),
            "posterior_predictive": group({"counts": rng.poisson(fitted["rate"])}),
            "log_likelihood": group({"counts": xlogy(observed, rate) - rate - gammaln(observed + 1)}),
            "prior": group(prior),
            "prior_predictive": group({"counts": rng.poisson(np.minimum(prior["rate"], 1e18))}),
            "observed_data": xr.Dataset({"counts": (("user", "item"), observed)}, coords),
            "optimization": xr.Dataset({"elbo": xr.DataArray(traces)}),
        }
    )


def _side(site: str) -> str:
    return site.partition("_")[0]


def _dims(name: str, ndim: int) -> tuple[str, ...]:
    return ("user", "item") if name in ("rate", "counts") else (_side(name), "factor")[:ndim]


def _sum_of_others(marginal: Gamma, chosen: np.ndarray) -> Gamma:
    """The Gamma with the moments of the sum over all rows but the chosen, found without copying them all."""
    chains, size, factors = marginal.shape
    mean, variance = np.full((2, chains, factors), 1e-30)
    for start in range(0, size, _ROWS_A_CHUNK):
        part = marginal.rows(np.setdiff1d(np.arange(start, min(start + _ROWS_A_CHUNK, size)), chosen))
        mean += part.mean.sum(1, dtype=float)
        variance += part.variance.sum(1, dtype=float)
    return Gamma(mean**2 / variance, mean / variance)


def _prior_draws(
    model: Callable[[ModelData], None], shape: tuple[int, ...], draws: int, rng: np.random.Generator
) -> Draws:
    """Rows are alike under the prior, so a model of the corner's size stands for the whole."""
    corner = ModelData(None, shape[0], shape[1])
    # Counts are drawn from the rates afterwards, densely, so the model's own sparse draw is skipped.
    latent = handlers.block(handlers.substitute(model, {"counts": 0}), hide=["counts"])
    return jax.device_get(Predictive(latent, num_samples=draws)(jax.random.key(rng.integers(2**31)), corner))
