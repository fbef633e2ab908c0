"""Coordinate ascent for HPF, with a Gamma for every factor and every rate."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

from probrec.data.interactions import Interactions
from probrec.inference.loop import averaging_step, repeat
from probrec.inference.posterior import Gamma, Posterior, Structure
from probrec.inference.special import digamma, entropy_of_shape
from probrec.inference.start import neighbourhood_counts
from probrec.models.hpf import HPF, typical_factor
from probrec.sparse.compiler import column_sums, jit, map_rows
from probrec.sparse.counts import SparseCounts, dropout_scale
from probrec.sparse.kernel import ratio_pass

WARM_UP_SWEEPS = 30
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
    sweeps: Any  # counts up from below 0, through the warm-up
    salt: Any


class HPFAscent:
    window = 5

    def __init__(self, model: HPF, data: Interactions, dropout: float = 0.0) -> None:
        self.model, self.data, self.dropout = model.resolve(data), data, float(dropout)
        sides = {site: site.partition("_")[0] for site in model.latent_sites}
        self.structure = Structure("user_factors", "item_factors", sides)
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
        factors = self.model.factors
        assert factors is not None
        sides = []
        for counts, prior in zip(
            neighbourhood_counts(self.data.matrix, factors, rng), self.priors, strict=True
        ):
            counts += prior.shape
            exposure = np.full(factors, counts.mean() / typical_factor(self.data, factors), np.float32)
            sides.append(Side(*jax.device_put((counts, np.zeros(len(counts), np.float32), exposure))))
        state = State(sides[0], sides[1], np.int32(-WARM_UP_SWEEPS), np.uint32(rng.integers(2**32)))
        return self.advance(jax.device_put(state), WARM_UP_SWEEPS)[0]

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return _advance(
            state, steps, self.data.counts, self.priors, self.dropout or None, self.model.hierarchical
        )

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
    def of_rows(shape: jax.Array, row_rate: jax.Array) -> tuple[jax.Array, ...]:
        rate = row_rate[:, None] + side.exposure
        psi, log_rate = digamma(shape), jnp.log(rate)
        log_weights = jnp.where(use_means, jnp.log(shape), psi) - log_rate
        log_scale = log_weights.max(1)
        weights = jnp.exp(jnp.maximum(log_weights - log_scale[:, None], _LOWEST_LOG_WEIGHT))
        elbo = (entropy_of_shape(shape) + (prior.shape - 1) * psi - prior.shape * log_rate).sum(1)
        return weights, log_scale, (shape / rate).sum(1), elbo

    weights, log_scale, row_total, elbo = map_rows(of_rows, side.shape, side.row_rate)
    if hierarchical:
        rate_shape = prior.rate_shape + prior.shape * len(side.exposure)
        row_rate = rate_shape / (prior.rate_rate + row_total)
        elbo -= rate_shape * jnp.log1p(row_total / prior.rate_rate)
    else:
        row_rate = jnp.full_like(row_total, prior.rate_shape / prior.rate_rate)
        elbo -= row_rate * row_total
    totals = column_sums(side.shape / side.rate)
    return _Summary(weights, log_scale, totals, row_rate, elbo + prior.log_normaliser)


def _sweep(
    state: State, counts: SparseCounts, priors: tuple[Prior, Prior], dropout: Any, hierarchical: bool
) -> tuple[State, jax.Array]:
    """Update the items, and then the users given the new items. Also return the ELBO before either."""
    user_prior, item_prior = priors
    summarise = partial(_summarise, use_means=state.sweeps < 0, hierarchical=hierarchical)
    by_user = by_item = None
    if dropout is not None:
        salt = state.salt + state.sweeps.astype(jnp.uint32)
        by_user = partial(dropout_scale, rate=dropout * (state.sweeps >= 0), salt=salt)
        by_item = lambda item, user: by_user(user, item)  # noqa: E731

    def update(side: Side, prior: Prior, own: _Summary, other: _Summary, sums: jax.Array) -> Side:
        best = Side(prior.shape + own.weights * sums, own.row_rate, other.totals)
        if dropout is None:
            return best
        step_size = averaging_step(state.sweeps)
        return jax.tree.map(lambda old, new: (1 - step_size) * old + step_size * new, side, best)

    theta, beta = summarise(state.users, user_prior), summarise(state.items, item_prior)
    sums, logs = ratio_pass(counts.by_item, beta.weights, theta.weights, by_item)
    items = update(state.items, item_prior, beta, theta, sums)
    new_beta = summarise(items, item_prior)
    sums, _ = ratio_pass(counts.by_user, theta.weights, new_beta.weights, by_user)
    users = update(state.users, user_prior, theta, new_beta, sums)

    user_terms = counts.user_totals * theta.log_scale - counts.log_factorials + theta.elbo
    item_terms = logs + counts.item_totals * beta.log_scale + beta.elbo
    elbo = column_sums(user_terms) + column_sums(item_terms) - (theta.totals * beta.totals).sum()
    return State(users, items, state.sweeps + 1, state.salt), elbo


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
