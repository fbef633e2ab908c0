"""Coordinate ascent for HPF, with a Gamma for every factor and every rate."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

from probrec.data.interactions import Interactions
from probrec.inference.posterior import Gamma, Posterior
from probrec.inference.special import digamma, entropy_of_shape
from probrec.inference.start import neighbourhood_counts
from probrec.models.hpf import HPF, typical_factor
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts, dropout_scale
from probrec.sparse.kernel import ratio_pass

WARM_UP_SWEEPS = 30
_UNDAMPED_SWEEPS = 10
_LOWEST_LOG_WEIGHT = -50.0


class Prior(NamedTuple):
    """Of one side, users or items. A row's rate has the prior Gamma(rate_shape, rate_rate)."""

    shape: float
    rate_shape: float
    rate_rate: float
    log_normaliser: float  # the terms of a row's ELBO that no update changes


class Side(NamedTuple):
    """Factor [n, k] is Gamma(shape[n, k], row_rate[n] + exposure[k]).

    The row rates' own Gammas are not stored, as the best ones follow from the factors.
    """

    shape: jax.Array
    row_rate: jax.Array
    exposure: jax.Array

    @property
    def rate(self) -> jax.Array:
        return self.row_rate[:, None] + self.exposure


class State(NamedTuple):
    users: Side
    items: Side
    sweeps: int
    salt: int


class Schedule(NamedTuple):
    """What differs from sweep to sweep, as values and not as code, so that one compilation serves all."""

    use_means: Any
    step_size: Any
    dropout: Any  # None compiles it away
    salt: Any


class HPFAscent:
    window = 5

    def __init__(self, model: HPF, data: Interactions, dropout: float = 0.0) -> None:
        self.model, self.data, self.dropout = model.resolve(data), data, dropout
        self.priors = (
            self._prior(self.model.user_shape, self.model.mean_user_rate),
            self._prior(self.model.item_shape, self.model.mean_item_rate),
        )

    def _prior(self, shape: float, mean_rate: float | None) -> Prior:
        assert self.model.factors is not None
        assert mean_rate is not None
        rate_shape, total_shape = self.model.rate_shape, self.model.factors * shape
        constant = total_shape * np.log(mean_rate) - self.model.factors * gammaln(shape)
        if self.model.hierarchical:
            constant += (
                gammaln(rate_shape + total_shape) - gammaln(rate_shape) - total_shape * np.log(rate_shape)
            )
        return Prior(float(shape), float(rate_shape), float(rate_shape / mean_rate), float(constant))

    def init(self, rng: np.random.Generator) -> State:
        """Neighbourhoods, refined by sweeps that share out counts by the factors' means.

        Proper sweeps use exp E[log factor], which all but shuts a factor that holds less than one count.
        """
        users, items = self._neighbourhoods(rng)
        warm_up = Schedule(np.True_, np.float32(1), np.float32(0) if self.dropout else None, np.uint32(0))
        for _ in range(WARM_UP_SWEEPS):
            users, items, _ = jax.block_until_ready(self._sweep(users, items, warm_up))
        return State(users, items, 0, int(rng.integers(2**31)))

    def _neighbourhoods(self, rng: np.random.Generator) -> list[Side]:
        factors = self.model.factors
        assert factors is not None
        sides = []
        for counts, prior in zip(
            neighbourhood_counts(self.data.matrix, factors, rng), self.priors, strict=True
        ):
            counts += prior.shape
            exposure = np.full(factors, counts.mean() / typical_factor(self.data, factors), np.float32)
            sides.append(Side(*jax.device_put((counts, np.zeros(len(counts), np.float32), exposure))))
        return sides

    def step(self, state: State) -> tuple[State, jax.Array]:
        # Under dropout each sweep sees other data, so later sweeps are averaged in rather than taken whole.
        late = max(0, state.sweeps - _UNDAMPED_SWEEPS) if self.dropout else 0
        dropout = np.float32(self.dropout) if self.dropout else None
        schedule = Schedule(
            np.False_, np.float32(1 / (1 + late / 4)), dropout, np.uint32(state.salt + state.sweeps)
        )
        users, items, elbo = self._sweep(state.users, state.items, schedule)
        return State(users, items, state.sweeps + 1, state.salt), elbo

    def _sweep(self, users: Side, items: Side, schedule: Schedule) -> tuple[Side, Side, jax.Array]:
        return _sweep(self.data.counts, users, items, self.priors, schedule, self.model.hierarchical)

    def posterior(self, state: State) -> Posterior:
        posterior: Posterior = {}
        for name, side, prior in zip(("user", "item"), jax.device_get(state[:2]), self.priors, strict=True):
            factors = Gamma(side.shape[None], side.rate[None])
            posterior[f"{name}_factors"] = factors
            if self.model.hierarchical:
                rate = prior.rate_rate + factors.mean.sum(-1)
                shape = np.full_like(rate, prior.rate_shape + prior.shape * len(side.exposure))
                posterior[f"{name}_rate"] = Gamma(shape, rate)
        return posterior


class _Summary(NamedTuple):
    """What a sweep needs to know of one side."""

    weights: jax.Array  # exp E[log factor], each row scaled to a largest entry of 1
    log_scale: jax.Array  # by row: the log of that scale
    totals: jax.Array  # by factor: the sum of the means
    row_rate: jax.Array  # by row: the expected rate of the factors' prior
    elbo: jax.Array  # by row: E[log prior] + entropy


def _summarise(side: Side, prior: Prior, use_means: jax.Array, hierarchical: bool) -> _Summary:
    log_rate, psi = jnp.log(side.rate), digamma(side.shape)
    log_weights = jnp.where(use_means, jnp.log(side.shape), psi) - log_rate
    log_scale = log_weights.max(1)
    weights = jnp.exp(jnp.maximum(log_weights - log_scale[:, None], _LOWEST_LOG_WEIGHT))

    means = side.shape / side.rate
    elbo = (entropy_of_shape(side.shape) + (prior.shape - 1) * psi - prior.shape * log_rate).sum(1)
    if hierarchical:
        rate_shape = prior.rate_shape + prior.shape * means.shape[1]
        row_rate = rate_shape / (prior.rate_rate + means.sum(1))
        elbo -= rate_shape * jnp.log1p(means.sum(1) / prior.rate_rate)
    else:
        row_rate = jnp.full(len(means), prior.rate_shape / prior.rate_rate)
        elbo -= row_rate * means.sum(1)
    return _Summary(weights, log_scale, column_sums(means), row_rate, elbo + prior.log_normaliser)


@partial(jit, static_argnames="hierarchical")
def _sweep(
    counts: SparseCounts,
    users: Side,
    items: Side,
    priors: tuple[Prior, Prior],
    schedule: Schedule,
    hierarchical: bool,
) -> tuple[Side, Side, jax.Array]:
    """Update the users, and then the items given the new users. Also return the ELBO before either."""
    summarise = partial(_summarise, use_means=schedule.use_means, hierarchical=hierarchical)
    by_user = by_item = None
    if schedule.dropout is not None:
        by_user = partial(dropout_scale, rate=schedule.dropout, salt=schedule.salt)
        by_item = lambda item, user: by_user(user, item)  # noqa: E731

    def update(side: Side, prior: Prior, own: _Summary, other: _Summary, sums: jax.Array) -> Side:
        best = Side(prior.shape + own.weights * sums, own.row_rate, other.totals)
        if schedule.dropout is None:
            return best
        return jax.tree.map(
            lambda old, new: (1 - schedule.step_size) * old + schedule.step_size * new, side, best
        )

    theta, beta = summarise(users, priors[0]), summarise(items, priors[1])
    sums, logs = ratio_pass(counts.by_user, theta.weights, beta.weights, by_user)
    users = update(users, priors[0], theta, beta, sums)
    new_theta = summarise(users, priors[0])
    sums, _ = ratio_pass(counts.by_item, beta.weights, new_theta.weights, by_item)
    items = update(items, priors[1], beta, new_theta, sums)

    user_terms = logs + counts.user_totals * theta.log_scale - counts.log_factorials + theta.elbo
    item_terms = counts.item_totals * beta.log_scale + beta.elbo
    return (
        users,
        items,
        column_sums(user_terms) + column_sums(item_terms) - (theta.totals * beta.totals).sum(),
    )
