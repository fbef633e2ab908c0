"""One side of a Poisson factorization on the device, with a Gamma for every factor and every row's rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

from probrec.inference.updates.gamma_prior import GammaPrior, RowRateUpdate
from probrec.inference.updates.poisson import updated_shape
from probrec.inference.updates.special import digamma, entropy_of_shape
from probrec.serving.posterior import Gamma, Posterior
from probrec.sparse.compiler import column_sums, map_rows

_MIN_LOG_WEIGHT = -50.0


class Prior(NamedTuple):
    """A `GammaPrior` as a sweep takes it. It is a pytree, so other numbers need no new compilation."""

    shape: jax.Array | float  # one number, or rows × factors
    row_rate: RowRateUpdate | float  # a number if the rate is fixed
    log_normaliser: jax.Array | float  # the terms of a row's ELBO that no update changes

    @classmethod
    def of(cls, prior: GammaPrior, factors: int) -> "Prior":
        total_shape = factors * prior.shape
        log_normaliser = total_shape * np.log(prior.mean_rate) - factors * gammaln(prior.shape)
        if prior.rate_shape is None:
            return cls(float(prior.shape), float(prior.mean_rate), float(log_normaliser))
        row_rate = RowRateUpdate(
            shape=float(prior.rate_shape + total_shape), prior_rate=float(prior.rate_shape / prior.mean_rate)
        )
        log_normaliser += gammaln(row_rate.shape) - gammaln(prior.rate_shape)
        log_normaliser -= total_shape * np.log(prior.rate_shape)
        return cls(float(prior.shape), row_rate, float(log_normaliser))


class Side(NamedTuple):
    """The users or the items. Factor [n, k] is Gamma(shape[n, k], row_rate[n] + exposure[k]).

    The row rates' own Gammas are not stored, as the best ones follow from the factors.
    """

    shape: jax.Array
    row_rate: jax.Array
    exposure: jax.Array  # the sum of the other side's mean factors

    @classmethod
    def from_host(cls, shape: np.ndarray, exposure: np.ndarray) -> "Side":
        """A chain's start, in which the exposure is the whole of the rate."""
        row_rate = np.zeros(len(shape), np.float32)
        return cls(*jax.device_put((shape, row_rate, exposure)))

    @property
    def rate(self) -> jax.Array:
        return self.row_rate[:, None] + self.exposure

    def posterior(self, name: str, prior: Prior) -> Posterior:
        """The site NAME_factors and, unless the rate is fixed, NAME_rate."""
        on_host = jax.device_get(self)
        factors = Gamma(on_host.shape[None], on_host.rate[None])
        sites: Posterior = {f"{name}_factors": factors}
        if isinstance(prior.row_rate, RowRateUpdate):
            sites[f"{name}_rate"] = prior.row_rate.posterior(factors.mean.sum(-1))
        return sites


class Summary(NamedTuple):
    """What a sweep needs to know of one side."""

    weights: jax.Array  # exp E[log factor], with each row scaled to a largest entry of 1
    log_scale: jax.Array  # by row: the log of that scale
    totals: jax.Array  # by factor: the sum of the means
    row_rate: jax.Array  # by row: the expected rate of the factors' prior
    elbo: jax.Array  # by row: E[log prior] + entropy


def updated_side(prior: Prior, own: Summary, ratio_sums: jax.Array, exposure: jax.Array) -> Side:
    """The best Gammas, given the other side."""
    return Side(updated_shape(prior.shape, own.weights, ratio_sums), own.row_rate, exposure)


def scaled_weights(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """exp(logs) with each row scaled to a largest entry of 1, and the log of that scale."""
    log_scale = logs.max(1)
    scaled_logs = jnp.maximum(logs - log_scale[:, None], _MIN_LOG_WEIGHT)
    return jnp.exp(scaled_logs), log_scale


class _RowTerms(NamedTuple):
    weights: jax.Array
    log_scale: jax.Array
    total: jax.Array  # of the row's mean factors
    elbo: jax.Array  # without the terms that hold the row's rate


def summarise(side: Side, prior: Prior, use_means: jax.Array) -> Summary:
    """With `use_means`, as in the warm-up, the weights are the factors' means."""

    def row_terms(
        shape: jax.Array, row_rate: jax.Array, prior_shape: jax.Array | float = prior.shape
    ) -> _RowTerms:
        rate = row_rate[:, None] + side.exposure
        log_rate = jnp.log(rate)
        digamma_shape = digamma(shape)
        logs = jnp.where(use_means, jnp.log(shape), digamma_shape) - log_rate
        weights, log_scale = scaled_weights(logs)
        elbo = entropy_of_shape(shape) + (prior_shape - 1) * digamma_shape - prior_shape * log_rate
        return _RowTerms(weights, log_scale, (shape / rate).sum(1), elbo.sum(1))

    by_row = [side.shape, side.row_rate]
    if jnp.ndim(prior.shape):
        by_row.append(jnp.asarray(prior.shape))
    rows = map_rows(row_terms, *by_row)

    if isinstance(prior.row_rate, RowRateUpdate):
        row_rate = prior.row_rate.mean(rows.total)
        rate_term = prior.row_rate.shape * jnp.log1p(rows.total / prior.row_rate.prior_rate)
    else:
        row_rate = jnp.full_like(rows.total, prior.row_rate)
        rate_term = row_rate * rows.total
    totals = column_sums(side.shape / side.rate)
    elbo = rows.elbo - rate_term + prior.log_normaliser
    return Summary(rows.weights, rows.log_scale, totals, row_rate, elbo)
