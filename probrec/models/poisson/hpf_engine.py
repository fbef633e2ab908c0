"""Coordinate ascent for HPF."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import CountEngine, repeat
from probrec.inference.start import neighbourhood_counts
from probrec.inference.sweeps import WARM_UP_SWEEPS, Masking
from probrec.inference.updates.gamma import Prior, Side, Summary, summarise
from probrec.models.factors import Data
from probrec.serving.posterior import Posterior, Structure
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass


class State(NamedTuple):
    users: Side
    items: Side
    sweeps: Any  # counts up from below 0, through the warm-up
    mask_seed: Any


class HPFAscent(CountEngine[State]):
    window = 5

    def __init__(self, model: Any, data: Interactions, dropout: float = 0.0) -> None:
        resolved: Any = model.resolve(data)
        self.model, self.data, self.dropout = resolved, data, float(dropout)
        sides = {site: site.partition("_")[0] for site in model.latent_sites}
        self.structure = Structure("user_factors", "item_factors", sides)
        rate_shape = model.rate_shape if model.hierarchical else None
        self.priors = (
            Prior.of(model.user_shape, self.model.factors, self.model.mean_user_rate, rate_shape),
            Prior.of(model.item_shape, self.model.factors, self.model.mean_item_rate, rate_shape),
        )

    def first_state(self, rng: np.random.Generator) -> State:
        factors, sides = self.model.factors, []
        for counts, prior in zip(
            neighbourhood_counts(self.data.matrix, factors, rng), self.priors, strict=True
        ):
            counts += prior.shape
            exposure = np.full(factors, counts.mean() / typical_factor(self.data, factors), np.float32)
            sides.append(Side(*jax.device_put((counts, np.zeros(len(counts), np.float32), exposure))))
        return jax.device_put(
            State(sides[0], sides[1], np.int32(-WARM_UP_SWEEPS), np.uint32(rng.integers(2**32)))
        )

    def init(self, rng: np.random.Generator) -> State:
        return self.advance(self.first_state(rng), WARM_UP_SWEEPS)[0]

    def advance(self, state: State, steps: int, item_prior: Prior | None = None) -> tuple[State, jax.Array]:
        priors = self.priors[0], item_prior or self.priors[1]
        return _advance(state, steps, self.data.counts, priors, self.dropout or None, self.model.hierarchical)

    def posterior(self, state: State) -> Posterior:
        users = state.users.posterior("user", self.priors[0], self.model.hierarchical)
        return users | state.items.posterior("item", self.priors[1], self.model.hierarchical)


def _sweep(
    state: State, counts: SparseCounts, priors: tuple[Prior, Prior], dropout: Any, hierarchical: bool
) -> tuple[State, jax.Array]:
    """Update the items, and then the users given the new items. Also return the ELBO before either."""
    (user_prior, item_prior), masking = priors, Masking(dropout, state.sweeps, state.mask_seed)
    summary = partial(summarise, use_means=state.sweeps < 0, hierarchical=hierarchical)

    def update(side: Side, prior: Prior, own: Summary, other: Summary, sums: jax.Array) -> Side:
        return masking.step(side, Side(prior.shape + own.weights * sums, own.row_rate, other.totals))

    theta, beta = summary(state.users, user_prior), summary(state.items, item_prior)
    sums, logs = ratio_pass(counts.by_item, beta.weights, theta.weights, masking.by_item)
    items = update(state.items, item_prior, beta, theta, sums)
    new_beta = summary(items, item_prior)
    sums, _ = ratio_pass(counts.by_user, theta.weights, new_beta.weights, masking.by_user)
    users = update(state.users, user_prior, theta, new_beta, sums)

    user_terms = counts.user_totals * theta.log_scale - counts.log_factorials + theta.elbo
    item_terms = logs + counts.item_totals * beta.log_scale + beta.elbo
    elbo = column_sums(user_terms) + column_sums(item_terms) - (theta.totals * beta.totals).sum()
    return State(users, items, state.sweeps + 1, state.mask_seed), elbo


@partial(jit, static_argnames="hierarchical", donate_argnames="state")
def _advance(
    state: State,
    steps: int,
    counts: SparseCounts,
    priors: tuple[Prior, Prior],
    dropout: Any,
    hierarchical: bool,
) -> tuple[State, jax.Array]:
    return repeat(lambda state: _sweep(state, counts, priors, dropout, hierarchical), state, steps)


def typical_factor(data: Data, factors: int) -> float:
    """The value that, in every factor of every user and item, gives the data's mean count."""
    return math.sqrt(max(data.total, 1e-6) / (data.n_users * data.n_items * factors))


def default_start(data: Interactions, factors: int) -> HPFAscent:
    from probrec.models.poisson.hpf import HPF

    return HPFAscent(HPF(factors), data)
