"""Draws from a fitted model's prior, for some of its users and items. Weights and topics stay as fitted."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from probrec.data.model_data import ModelData
from probrec.diagnostics.predictive import Simulator, pair_rates
from probrec.distributions.traces import Message, Values, is_latent

MAX_SHARED_SITE_SIZE = 10_000
_MAX_NUMBERS = 4_000_000  # in all the draws of a model that runs only at its whole size

Rows = Mapping[str, np.ndarray]  # the chosen indices, under "user" and "item"


class PriorDraws(NamedTuple):
    """Axis 0 of every array is the draw."""

    sites: Values
    pair_rate: jax.Array  # draws × users × items
    counts: jax.Array | None


def prior_draws(
    simulator: Simulator, rows: Rows, draws: int, seed: int, has_pairs: bool
) -> PriorDraws | None:
    """There may be fewer draws, or none, if the model must run for all the users and items.

    `has_pairs` says that the likelihood has a distribution for single pairs.
    """
    keys = jax.random.split(jax.random.key(seed), draws)
    try:
        # Rows are alike under the prior, so a model of the subset's size stands for the whole.
        small_data = simulator.blank_data(len(rows["user"]), rows["item"])
        all_its_rows = {side: np.arange(len(chosen)) for side, chosen in rows.items()}
        return _draw(simulator, small_data, all_its_rows, keys, has_pairs)
    except (TypeError, ValueError):  # the function holds arrays of the whole data's size
        n_factors = simulator.result.rates.theta.shape[-1]
        numbers_per_draw = sum(simulator.fitted.evidence.shape) * n_factors
        affordable_draws = _MAX_NUMBERS // numbers_per_draw
        if not affordable_draws:
            return None
        return _draw(simulator, simulator.blank_data(), rows, keys[:affordable_draws], has_pairs)


def _draw(simulator: Simulator, data: ModelData, rows: Rows, keys: jax.Array, has_pairs: bool) -> PriorDraws:
    structure = simulator.result.structure

    def stays_as_fitted(message: Message) -> bool:
        """A point estimate that all the rows share is more a weight than a random variable."""
        return bool(message["infer"].get("point")) and message["name"] not in structure.sides

    def fitted_value(message: Message) -> np.ndarray | None:
        return simulator.result.posterior[message["name"]].mean[0] if stays_as_fitted(message) else None

    def one_draw(key: jax.Array) -> PriorDraws:
        model_key, counts_key = jax.random.split(key)
        trace = simulator.trace(model_key, data, fitted_value)
        likelihood = trace.pop(structure.observed)["fn"]
        if likelihood.shape() != (data.n_users, data.n_items):
            raise ValueError("the model has weights of the whole data's size")
        sites = {
            site: message["value"]
            for site, message in trace.items()
            if site in simulator.result.posterior and is_latent(message) and not stays_as_fitted(message)
        }
        sites[structure.user_factors] = likelihood.user_factors
        sites[structure.item_factors] = likelihood.item_factors
        sites = {
            site: x for site, x in sites.items() if site in structure.sides or x.size <= MAX_SHARED_SITE_SIZE
        }
        for site, side in structure.sides.items():
            if site in sites:
                sites[site] = sites[site][rows[side]]

        rates = pair_rates(
            sites[structure.user_factors], sites[structure.item_factors], simulator.result.is_signed
        )
        levels = data.value_summary.levels
        return PriorDraws(
            sites, rates, likelihood.pair_draws(counts_key, rates, levels) if has_pairs else None
        )

    @jax.jit
    def all_draws(keys: jax.Array) -> PriorDraws:
        return jax.lax.map(one_draw, keys)

    return all_draws(keys)
