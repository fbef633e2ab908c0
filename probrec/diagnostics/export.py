"""A subset of the posterior as an xarray DataTree, laid out as ArviZ expects."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
import scipy.sparse as sp
import xarray as xr

from probrec.diagnostics.predictive import (
    Array,
    Likelihood,
    Simulator,
    as_observed,
    fitted_likelihood,
    on_one_pair,
    pair_rates,
)
from probrec.diagnostics.prior import MAX_SHARED_SITE_SIZE, PriorDraws, Rows, prior_draws
from probrec.distributions.base import Levels
from probrec.distributions.gaussian import GaussianFactorization
from probrec.errors import InputError
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Gamma, Marginal, Point
from probrec.serving.results import FactorPosterior

MAX_BYTES = 2 * 10**9
_ARRAYS_PER_PAIR = 7  # five in the tree, and two on the way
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
    observed: sp.csr_array  # what the likelihood was given
    levels: Levels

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
        rates = np.asarray(pair_rates(theta, beta, self.result.is_signed), float)
        rates = rates + self.result.rates.extra_draws(rng, starts, self.rows["user"], self.rows["item"])
        derived = {"pair_rate": Variable(_PAIR_DIMS, rates)}
        if self.result.rates_add_up:
            derived |= self._totals(theta, beta, rng, starts)
        groups = {"posterior": self._group(self._site_variables(sites) | derived, layout.chains)}

        likelihood = fitted_likelihood(self.result, simulator)
        groups["observed_data"] = self._observed_group(likelihood)
        if likelihood is not None:
            outcomes = _outcomes(likelihood, rates, self._block.toarray(), self.levels, seed)
            log_likelihood = np.asarray(outcomes.log_likelihood, float)
            groups["posterior_predictive"] = self._counts_group(outcomes.simulated, layout.chains)
            groups["log_likelihood"] = self._counts_group(log_likelihood, layout.chains)
        if self.fitted.training.objective:
            groups["optimization"] = _optimization_group(self.fitted.training.objective)
            groups["posterior"].coords["start"] = ("draw", starts)
        if with_prior and simulator is not None:
            has_pairs = likelihood is not None and self.result.structure.extra_rate is None
            groups |= self._prior_groups(prior_draws(simulator, self.rows, draws, seed, has_pairs))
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
            elif math.prod(q.shape[1:]) <= MAX_SHARED_SITE_SIZE:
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

    @cached_property
    def _block(self) -> sp.csr_array:
        return self.observed[self.rows["user"]][:, self.rows["item"]]

    def _by_pair(self, values: Array) -> Variable:
        """Of ratings, only the rated pairs are observations, and they get one axis."""
        if not self.result.structure.is_observed_only:
            return Variable(_PAIR_DIMS, values)
        users, items = self._block.tocoo().coords
        return Variable(("pair",), np.asarray(values)[..., users, items])

    def _observed_group(self, likelihood: Likelihood | None) -> xr.Dataset:
        dims, observed = self._by_pair(as_observed(likelihood, self.result, self._block).toarray())
        is_discrete = (
            observed % 1 == 0
        ).all() and self.result.structure.likelihood != GaussianFactorization.kind
        values = observed.astype(np.int64) if is_discrete else observed  # ArviZ goes by the type
        return xr.Dataset({"counts": (dims, values)}, self._coords())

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
        groups = (
            {} if prior.counts is None else {"prior_predictive": self._counts_group(prior.counts, chains=1)}
        )
        return groups | {"prior": self._group(dict(sorted(variables.items())), chains=1)}

    def _counts_group(self, values: Array, chains: int) -> xr.Dataset:
        return self._group({"counts": self._by_pair(values)}, chains)

    def _group(self, variables: Mapping[str, Variable], chains: int) -> xr.Dataset:
        arrays = {}
        for name, (dims, values) in variables.items():
            by_chain = np.asarray(values).reshape(chains, len(values) // chains, *values.shape[1:])
            arrays[name] = (("chain", "draw", *dims), by_chain)
        dataset = xr.Dataset(arrays, self._coords(), attrs={"inference_library": "probrec"})
        return dataset.assign_coords(chain=np.arange(chains), draw=np.arange(dataset.sizes["draw"]))

    def _coords(self) -> dict[str, object]:
        user_ids = np.asarray(self.fitted.users.ids[self.rows["user"]])
        item_ids = np.asarray(self.fitted.items.ids[self.rows["item"]])
        coords: dict[str, object] = {"user": user_ids, "item": item_ids}
        if self.result.structure.is_observed_only:
            users, items = self._block.tocoo().coords
            coords["pair"] = np.arange(len(users))
            coords |= {"pair_user": ("pair", user_ids[users]), "pair_item": ("pair", item_ids[items])}
        return coords


def _outcomes(
    likelihood: Likelihood, rates: np.ndarray, values: np.ndarray, levels: Levels, seed: int
) -> Outcomes:
    @jax.jit
    def outcomes(key: jax.Array, rates: jax.Array, values: jax.Array) -> Outcomes:
        with numpyro.validation_enabled(False):  # half stars are counts too
            pairs = on_one_pair(likelihood)
            return Outcomes(pairs.pair_draws(key, rates, levels), pairs.pair_log_prob(rates, values, levels))

    return outcomes(jax.random.key(seed), rates, values.astype(float))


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
