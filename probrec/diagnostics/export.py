"""A corner of the posterior as an xarray DataTree, laid out as ArviZ expects."""

from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro import handlers
from numpyro.infer import Predictive
from scipy.special import gammaln, xlogy

from probrec.diagnostics.rates import Rates
from probrec.errors import InputError
from probrec.inference.posterior import Gamma, Point, Posterior, Structure
from probrec.sparse.counts import ModelData

MOST_BYTES = 2 * 10**9
_PAIR_ARRAYS = 7  # five in the tree, and two on the way
_ROWS_A_CHUNK = 4096

Draws = dict[str, np.ndarray]


def check_size(rates: Rates, users: int, items: int, draws: int) -> None:
    factors = rates.theta.shape[-1]
    size = 8 * draws * (_PAIR_ARRAYS * users * items + 2 * factors * (users + items))
    if size > MOST_BYTES:
        raise InputError(
            f"{draws:,} draws of {users:,} users × {items:,} items would take {size / 1e9:,.1f} GB, "
            f"and the limit is {MOST_BYTES / 1e9:g} GB. Ask for fewer users, items or draws."
        )


def to_datatree(
    posterior: Posterior,
    structure: Structure,
    model: Callable[[ModelData], None] | None,
    rows: dict[str, np.ndarray],
    ids: dict[str, pd.Index],
    observed: np.ndarray,
    elbo: list[np.ndarray],
    layout: tuple[int, int],
    rng: np.random.Generator,
) -> xr.DataTree:
    """`layout` is chains × draws. `rows` and `ids` hold the chosen, under "user" and "item".

    Without a model there are no prior groups.
    """
    draws = layout[0] * layout[1]
    starts = np.arange(draws) % posterior[structure.user_factors].shape[0]
    sides = structure.sides | {"user_total": "user", "item_total": "item"}
    coords = {side: np.asarray(index) for side, index in ids.items()}
    users, items = structure.factor_sites

    def group(values: Draws) -> xr.Dataset:
        variables = {
            name: (("chain", "draw", *dims(name, x.ndim - 1)), x.reshape(*layout, *x.shape[1:]))
            for name, x in values.items()
        }
        axes = {"chain": np.arange(layout[0]), "draw": np.arange(layout[1]), **coords}
        return xr.Dataset(variables, axes, {"inference_library": "probrec"})

    def dims(name: str, ndim: int) -> list[str]:
        names = [f"{name}_dim_{axis}" for axis in range(ndim)]
        if name in sides:
            return [sides[name], "factor"] if name in (users, items) else [sides[name], *names[1:]]
        return ["user", "item"] if name in ("pair_rate", "counts") else names

    def with_rates(values: Draws) -> Draws:
        return values | {
            "pair_rate": np.clip(values[users].astype(float) @ values[items].swapaxes(1, 2), 1e-30, 1e18)
        }

    fitted = with_rates(
        {
            site: (q.rows(rows[sides[site]]) if site in sides else q).draw(rng, starts)
            for site, q in posterior.items()
            if not isinstance(q, Point)
        }
    )
    for own, other in ((users, items), (items, users)):
        exposure = fitted[other].sum(1) + _sum_of_others(posterior[other], rows[sides[other]]).draw(
            rng, starts
        )
        fitted[f"{sides[own]}_total"] = np.einsum("dnk,dk->dn", fitted[own], exposure)
    rate = fitted["pair_rate"]
    groups = {
        "posterior": group(fitted),
        "posterior_predictive": group({"counts": rng.poisson(rate)}),
        "log_likelihood": group({"counts": xlogy(observed, rate) - rate - gammaln(observed + 1)}),
        "observed_data": xr.Dataset({"counts": (("user", "item"), observed)}, coords),
    }
    if elbo:
        traces = (
            pd.DataFrame([pd.Series(trace) for trace in elbo])
            .rename(columns=lambda step: step + 1)
            .rename_axis(index="start", columns="step")
        )
        groups["optimization"] = xr.Dataset({"elbo": xr.DataArray(traces)})
        groups["posterior"].coords["start"] = "draw", starts
    if model is not None:
        prior = with_rates(_prior_draws(model, observed.shape, draws, rng))
        groups |= {
            "prior": group(prior),
            "prior_predictive": group({"counts": rng.poisson(prior["pair_rate"])}),
        }
    return xr.DataTree.from_dict(groups)


def _sum_of_others(marginal: Gamma, chosen: np.ndarray) -> Gamma:
    """The Gamma with the moments of the sum over all rows but the chosen, found without copying them all."""
    chains, size, factors = marginal.shape
    mean, variance = np.zeros((2, chains, factors))
    for start in range(0, size, _ROWS_A_CHUNK):
        part = marginal.rows(np.setdiff1d(np.arange(start, min(start + _ROWS_A_CHUNK, size)), chosen))
        mean += part.mean.sum(1, dtype=float)
        variance += part.variance.sum(1, dtype=float)
    return Gamma.matching(mean, variance)


def _prior_draws(
    model: Callable[[ModelData], None], shape: tuple[int, ...], draws: int, rng: np.random.Generator
) -> Draws:
    """Rows are alike under the prior, so a model of the corner's size stands for the whole."""
    corner = ModelData(None, shape[0], shape[1])
    # Counts are drawn from the rates afterwards, densely, so the model's own sparse draw is skipped.
    latent = handlers.block(handlers.substitute(model, {"counts": 0}), hide=["counts"])
    return jax.device_get(Predictive(latent, num_samples=draws)(jax.random.key(rng.integers(2**31)), corner))
