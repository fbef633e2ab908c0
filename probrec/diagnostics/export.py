"""A subset of the posterior as an xarray DataTree, laid out as ArviZ expects."""

from typing import NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
import xarray as xr

from probrec.diagnostics.predictive import Likelihood, pair_rates
from probrec.errors import InputError
from probrec.serving.posterior import Gamma, Point, Posterior, Structure
from probrec.serving.uncertainty import Rates

MOST_BYTES = 2 * 10**9
_PAIR_ARRAYS = 7  # five in the tree, and two on the way
_LARGEST_SHARED_SITE = 10_000
_ROWS_A_CHUNK = 4096

Draws = dict[str, np.ndarray]


class PosteriorSubset(NamedTuple):
    """The chosen, under "user" and "item", and their training values."""

    rows: dict[str, np.ndarray]
    ids: dict[str, pd.Index]
    observed: np.ndarray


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
    likelihood: Likelihood | None,
    subset: PosteriorSubset,
    prior: Draws | None,
    elbo: list[np.ndarray],
    layout: tuple[int, int],
    seed: int,
) -> xr.DataTree:
    """`layout` is the posterior's chains × draws."""
    rng, rows, observed = np.random.default_rng(seed), subset.rows, subset.observed
    starts = np.arange(layout[0] * layout[1]) % posterior[structure.user_factors].shape[0]
    sides = structure.sides | {"user_total": "user", "item_total": "item"}
    coords = {side: np.asarray(index) for side, index in subset.ids.items()}
    users, items = structure.factor_sites

    def group(values: Draws, chains: int = layout[0]) -> xr.Dataset:
        variables = {
            name: (("chain", "draw", *dims(name, x.ndim - 1)), np.reshape(x, (chains, -1, *x.shape[1:])))
            for name, x in values.items()
        }
        dataset = xr.Dataset(variables, coords, {"inference_library": "probrec"})
        return dataset.assign_coords({axis: np.arange(dataset.sizes[axis]) for axis in ("chain", "draw")})

    def dims(name: str, ndim: int) -> list[str]:
        names = [f"{name}_dim_{axis}" for axis in range(ndim)]
        if name in sides:
            return [sides[name], "factor"] if name in (users, items) else [sides[name], *names[1:]]
        return ["user", "item"] if name in ("pair_rate", "counts") else names

    fitted = {
        site: (q.rows(rows[sides[site]]) if site in sides else q).draw(rng, starts)
        for site, q in posterior.items()
        if not isinstance(q, Point) and (site in sides or np.prod(q.shape[1:]) <= _LARGEST_SHARED_SITE)
    }
    fitted["pair_rate"] = np.asarray(pair_rates(fitted[users], fitted[items]), float)
    for own, other in ((users, items), (items, users)):
        exposure = fitted[other].sum(1) + _sum_of_others(posterior[other], rows[sides[other]]).draw(
            rng, starts
        )
        fitted[f"{sides[own]}_total"] = np.einsum("dnk,dk->dn", fitted[own], exposure)
    if structure.likelihood == "bernoulli":
        observed = np.sign(observed)
    if (observed % 1 == 0).all():  # ArviZ tells discrete data by its type
        observed = observed.astype(np.int64)
    groups = {
        "posterior": group(fitted),
        "observed_data": xr.Dataset({"counts": (("user", "item"), observed)}, coords),
    }
    if likelihood is not None:

        @jax.jit
        def outcomes(key: jax.Array, rate: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
            with numpyro.validation_enabled(False):  # half stars are counts too
                pair = likelihood(fitted[users][0], fitted[items][0]).pair(rate)
            return pair.sample(key), pair.log_prob(counts)

        drawn, logs = jax.device_get(
            outcomes(jax.random.key(seed), fitted["pair_rate"], observed.astype(float))
        )
        groups["posterior_predictive"] = group({"counts": drawn})
        groups["log_likelihood"] = group({"counts": logs.astype(float)})
    if elbo:
        traces = (
            pd.DataFrame([pd.Series(trace) for trace in elbo])
            .rename(columns=lambda step: step + 1)
            .rename_axis(index="start", columns="step")
        )
        groups["optimization"] = xr.Dataset({"elbo": xr.DataArray(traces)})
        groups["posterior"].coords["start"] = "draw", starts
    if prior is not None:
        groups["prior_predictive"] = group({"counts": prior["counts"]}, chains=1)
        groups["prior"] = group({name: x for name, x in prior.items() if name != "counts"}, chains=1)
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
