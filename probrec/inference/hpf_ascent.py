"""Coordinate ascent for HPF. It is no part of HPF's folder, as its warm-up also starts every variant."""

import math
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData
from probrec.inference.engine import FactorEngine, repeat
from probrec.inference.start import neighbourhood_counts
from probrec.inference.sweeps import WARM_UP_SWEEPS, Masking, first_counters
from probrec.inference.updates.gamma import Prior, Side, summarise, updated_side
from probrec.inference.updates.gamma_prior import DEFAULT_RATE_SHAPE, GammaPrior
from probrec.serving.posterior import Posterior, Structure
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

DEFAULT_SHAPE = 0.1


class Settings(NamedTuple):
    """HPF, with nothing left to the data."""

    factors: int
    user_prior: GammaPrior
    item_prior: GammaPrior


class State(NamedTuple):
    users: Side
    items: Side
    sweeps: jax.Array  # counts up from below 0, through the warm-up
    mask_seed: jax.Array


class HPFAscent(FactorEngine[State]):
    def __init__(self, settings: Settings, data: Interactions, dropout: float = 0.0) -> None:
        self._settings = settings
        self._data = data
        self._dropout = float(dropout) or None
        self.user_prior = Prior.of(settings.user_prior, settings.factors)
        self.item_prior = Prior.of(settings.item_prior, settings.factors)

        sides = {"user_factors": "user", "item_factors": "item"}
        if settings.user_prior.rate_shape is not None:
            sides["user_rate"] = "user"
        if settings.item_prior.rate_shape is not None:
            sides["item_rate"] = "item"
        self.structure = Structure("user_factors", "item_factors", sides)

    def init(self, rng: np.random.Generator) -> State:
        state, _ = self.advance(self.first_state(rng), WARM_UP_SWEEPS)
        return state

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return self.advance_under(self.item_prior, state, steps)

    def advance_under(self, item_prior: Prior, state: State, steps: int) -> tuple[State, jax.Array]:
        """`advance` with another prior for the items, such as one that their text gives."""
        return _advance(state, steps, self._data.counts, self.user_prior, item_prior, self._dropout)

    def posterior(self, state: State) -> Posterior:
        users = state.users.posterior("user", self.user_prior)
        items = state.items.posterior("item", self.item_prior)
        return users | items

    def first_state(self, rng: np.random.Generator) -> State:
        """The state before the warm-up."""
        counts = neighbourhood_counts(self._data.matrix, self._settings.factors, rng)
        users = self._first_side(counts.users, self._settings.user_prior)
        items = self._first_side(counts.items, self._settings.item_prior)
        return State(users, items, *first_counters(rng))

    def _first_side(self, counts: np.ndarray, prior: GammaPrior) -> Side:
        """Factors whose mean is the typical one. `counts` becomes their shapes in place, to save memory."""
        factors = self._settings.factors
        shape = np.add(counts, prior.shape, out=counts)
        exposure = shape.mean() / typical_factor(self._data, factors)
        return Side.from_host(shape, np.full(factors, exposure, np.float32))


def _sweep(
    state: State, counts: SparseCounts, user_prior: Prior, item_prior: Prior, dropout: float | None
) -> tuple[State, jax.Array]:
    """Update the items, and then the users given the new items. Also return the ELBO before either."""
    masking = Masking(dropout, state.sweeps, state.mask_seed)
    use_means = state.sweeps < 0
    theta = summarise(state.users, user_prior, use_means)
    beta = summarise(state.items, item_prior, use_means)

    item_sums, log_rates = ratio_pass(counts.by_item, beta.weights, theta.weights, masking.by_item)
    items = masking.step(state.items, updated_side(item_prior, beta, item_sums, theta.totals))

    new_beta = summarise(items, item_prior, use_means)
    user_sums, _ = ratio_pass(counts.by_user, theta.weights, new_beta.weights, masking.by_user)
    users = masking.step(state.users, updated_side(user_prior, theta, user_sums, new_beta.totals))

    user_terms = counts.user_totals * theta.log_scale - counts.log_factorials + theta.elbo
    item_terms = log_rates + counts.item_totals * beta.log_scale + beta.elbo
    expected_total = (theta.totals * beta.totals).sum()
    elbo = column_sums(user_terms) + column_sums(item_terms) - expected_total
    return State(users, items, state.sweeps + 1, state.mask_seed), elbo


@partial(jit, donate_argnames="state")
def _advance(
    state: State,
    steps: int,
    counts: SparseCounts,
    user_prior: Prior,
    item_prior: Prior,
    dropout: float | None,
) -> tuple[State, jax.Array]:
    return repeat(lambda state: _sweep(state, counts, user_prior, item_prior, dropout), state, steps)


def typical_factor(data: Interactions | ModelData, factors: int) -> float:
    """The value that, in every factor of every user and item, gives the data's mean count."""
    return math.sqrt(max(data.total, 1e-6) / (data.n_users * data.n_items * factors))


def default_start(data: Interactions, factors: int) -> HPFAscent:
    """HPF with its default priors. Its warm-up starts SVI for a model that has no engine of its own."""
    prior = GammaPrior(DEFAULT_SHAPE, DEFAULT_SHAPE / typical_factor(data, factors), DEFAULT_RATE_SHAPE)
    return HPFAscent(Settings(factors, prior, prior), data)
