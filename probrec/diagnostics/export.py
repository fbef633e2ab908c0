"""A subset of the posterior as an xarray DataTree, laid out as ArviZ expects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
import xarray as xr

from probrec.diagnostics.predictive import (
    Array,
    Likelihood,
    Simulator,
    fitted_likelihood,
    is_binary,
    pair_rates,
)
from probrec.diagnostics.prior import PriorDraws, Rows, prior_draws
from probrec.errors import InputError
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Gamma, Marginal, Point
from probrec.serving.results import FactorPosterior

MAX_BYTES = 2 * 10**9
_ARRAYS_PER_PAIR = 7  # five in the tree, and two on the way
_MAX_SHARED_SITE_SIZE = 10_000
_ROWS_PER_CHUNK = 4096
_PAIR_DIMS = ("user", "item")

Draws = dict[str, np.ndarray]  # by site, with the draw as axis 0


class Layout(NamedTuple):
    """ArviZ's two first axes."""

    chains: int
    draws: int


class Variable(NamedTuple):
    dims: tuple[str, ...]  # the names of the axes after the first
    values: Array  # axis 0 runs through each chain's draws in turn


class Outcomes(NamedTuple):
    """Each is draws × users × items."""

    simulated: jax.Array
    log_likelihood: jax.Array


@dataclass(frozen=True)
class PosteriorSubset:
    """A fit's posterior for some of its users and items."""

    fitted: Fitted
    result: FactorPosterior
    rows: Rows

    def to_datatree(
        self, simulator: Simulator | None, draws: int, seed: int, with_prior: bool
    ) -> xr.DataTree:
        """The groups that need the model's own code are left out if there is no `simulator`."""
        layout = self._layout(draws)
        n_draws = layout.chains * layout.draws
        self._check_size(n_draws)

        rng = np.random.default_rng(seed)
        starts = np.arange(n_draws) % self.result.n_chains  # the fit's chain behind each draw
        sites = self._draw_sites(rng, starts)
        theta = sites[self.result.structure.user_factors]
        beta = sites[self.result.structure.item_factors]
        rates = np.asarray(pair_rates(theta, beta), float)
        derived = {"pair_rate": Variable(_PAIR_DIMS, rates), **self._totals(theta, beta, rng, starts)}
        observed = self._observed()
        groups = {
            "posterior": self._group(self._site_variables(sites) | derived, layout.chains),
            "observed_data": xr.Dataset({"counts": (_PAIR_DIMS, observed)}, self._coords()),
        }

        likelihood = fitted_likelihood(self.result, simulator)
        if likelihood is not None:
            outcomes = _outcomes(likelihood, theta[0], beta[0], rates, observed, seed)
            log_likelihood = np.asarray(outcomes.log_likelihood, float)
            groups["posterior_predictive"] = self._counts_group(outcomes.simulated, layout.chains)
            groups["log_likelihood"] = self._counts_group(log_likelihood, layout.chains)
        if self.fitted.training.objective:
            groups["optimization"] = _optimization_group(self.fitted.training.objective)
            groups["posterior"].coords["start"] = ("draw", starts)
        if with_prior and simulator is not None:
            groups |= self._prior_groups(prior_draws(simulator, self.rows, draws, seed))
        return xr.DataTree.from_dict(groups)

    def _layout(self, draws: int) -> Layout:
        """NUTS has made its draws already. Draws from all the starts of another engine form one chain."""
        training = self.fitted.training
        if training.method != "nuts":
            return Layout(1, draws)
        chains = len(training.stopped_by)
        return Layout(chains, self.result.n_chains // chains)

    def _check_size(self, n_draws: int) -> None:
        n_users = len(self.rows["user"])
        n_items = len(self.rows["item"])
        n_factors = self.result.rates.theta.shape[-1]
        numbers_per_draw = _ARRAYS_PER_PAIR * n_users * n_items + 2 * n_factors * (n_users + n_items)
        size = 8 * n_draws * numbers_per_draw
        if size > MAX_BYTES:
            raise InputError(
                f"{n_draws:,} draws of {n_users:,} users × {n_items:,} items would take "
                f"{size / 1e9:,.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB. "
                "Ask for fewer users, items or draws."
            )

    # The numbers

    def _draw_sites(self, rng: np.random.Generator, starts: np.ndarray) -> Draws:
        """Point estimates are left out, and so are large sites that all the rows share."""
        sides = self.result.structure.sides
        draws = {}
        for site, q in self.result.posterior.items():
            if isinstance(q, Point):
                continue
            if site in sides:
                draws[site] = q.rows(self.rows[sides[site]]).draw(rng, starts)
            elif math.prod(q.shape[1:]) <= _MAX_SHARED_SITE_SIZE:
                draws[site] = q.draw(rng, starts)
        return draws

    def _totals(
        self, theta: np.ndarray, beta: np.ndarray, rng: np.random.Generator, starts: np.ndarray
    ) -> dict[str, Variable]:
        """Each user's expected count over all the fit's items, and each item's over all its users."""
        rates = self.result.rates
        all_items = beta.sum(1) + _sum_of_others(rates.beta, self.rows["item"]).draw(rng, starts)
        all_users = theta.sum(1) + _sum_of_others(rates.theta, self.rows["user"]).draw(rng, starts)
        return {
            "user_total": Variable(("user",), np.einsum("duk,dk->du", theta, all_items)),
            "item_total": Variable(("item",), np.einsum("dik,dk->di", beta, all_users)),
        }

    def _observed(self) -> np.ndarray:
        observed = self.fitted.evidence[self.rows["user"]][:, self.rows["item"]].toarray()
        if is_binary(self.result.structure):
            observed = np.sign(observed)
        is_discrete = (observed % 1 == 0).all()
        return observed.astype(np.int64) if is_discrete else observed  # ArviZ goes by the type

    # Their labels

    def _site_variables(self, sites: Mapping[str, Array]) -> dict[str, Variable]:
        structure = self.result.structure
        variables = {}
        for site, values in sites.items():
            dims = [f"{site}_dim_{axis}" for axis in range(values.ndim - 1)]
            if site in structure.sides:
                dims[0] = structure.sides[site]
            if site in structure.factor_sites:
                dims[1] = "factor"
            variables[site] = Variable(tuple(dims), values)
        return variables

    def _prior_groups(self, prior: PriorDraws | None) -> dict[str, xr.Dataset]:
        if prior is None:
            return {}
        variables = self._site_variables(prior.sites)
        variables["pair_rate"] = Variable(_PAIR_DIMS, prior.pair_rate)
        return {
            "prior_predictive": self._counts_group(prior.counts, chains=1),
            "prior": self._group(dict(sorted(variables.items())), chains=1),
        }

    def _counts_group(self, values: Array, chains: int) -> xr.Dataset:
        return self._group({"counts": Variable(_PAIR_DIMS, values)}, chains)

    def _group(self, variables: Mapping[str, Variable], chains: int) -> xr.Dataset:
        arrays = {}
        for name, (dims, values) in variables.items():
            by_chain = np.asarray(values).reshape(chains, -1, *values.shape[1:])
            arrays[name] = (("chain", "draw", *dims), by_chain)
        dataset = xr.Dataset(arrays, self._coords(), attrs={"inference_library": "probrec"})
        return dataset.assign_coords(chain=np.arange(chains), draw=np.arange(dataset.sizes["draw"]))

    def _coords(self) -> dict[str, np.ndarray]:
        return {
            "user": np.asarray(self.fitted.users.ids[self.rows["user"]]),
            "item": np.asarray(self.fitted.items.ids[self.rows["item"]]),
        }


def _outcomes(
    likelihood: Likelihood, theta: Array, beta: Array, rates: np.ndarray, observed: np.ndarray, seed: int
) -> Outcomes:
    """The factors only serve to make the likelihood, whose single counts depend on the rates alone."""

    @jax.jit
    def outcomes(key: jax.Array, rates: jax.Array, observed: jax.Array) -> Outcomes:
        with numpyro.validation_enabled(False):  # half stars are counts too
            counts = likelihood(theta, beta).pair(rates)
        return Outcomes(counts.sample(key), counts.log_prob(observed))

    return outcomes(jax.random.key(seed), rates, observed.astype(float))


def _optimization_group(objective: list[list[float]]) -> xr.Dataset:
    """The traces of the starts that stopped sooner end in NaN."""
    traces = pd.DataFrame([pd.Series(trace) for trace in objective])
    traces.columns += 1  # steps count from 1
    return xr.Dataset({"elbo": xr.DataArray(traces, dims=("start", "step"))})


def _sum_of_others(factors: Marginal, chosen: np.ndarray) -> Gamma:
    """The Gamma with the moments of the sum over all rows but the chosen, found without copying them all."""
    n_chains, n_rows, n_factors = factors.shape
    mean = np.zeros((n_chains, n_factors))
    variance = np.zeros((n_chains, n_factors))
    for start in range(0, n_rows, _ROWS_PER_CHUNK):
        chunk = np.arange(start, min(start + _ROWS_PER_CHUNK, n_rows))
        others = factors.rows(np.setdiff1d(chunk, chosen))
        mean += others.mean.sum(1, dtype=float)
        variance += others.variance.sum(1, dtype=float)
    return Gamma.matching(mean, variance)
