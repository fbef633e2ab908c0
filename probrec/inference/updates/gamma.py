"""One side of a Poisson factorization, users or items, with a Gamma for every factor and every rate."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

from probrec.inference.updates.special import digamma, entropy_of_shape
from probrec.serving.posterior import Gamma, Posterior
from probrec.sparse.compiler import column_sums, map_rows

_LOWEST_LOG_WEIGHT = -50.0


class Prior(NamedTuple):
    """A row's rate has the prior Gamma(rate_shape, rate_rate), or is fixed at that one's mean."""

    shape: Any  # one number, or rows × factors
    total_shape: float  # of a row
    rate_shape: float
    rate_rate: float
    log_normaliser: Any  # the terms of a row's ELBO that no update changes

    @classmethod
    def of(cls, shape: float, factors: int, mean_rate: float, rate_shape: float | None) -> "Prior":
        """No `rate_shape` means a fixed rate."""
        total = factors * shape
        constant = total * np.log(mean_rate) - factors * gammaln(shape)
        if rate_shape:
            constant += gammaln(rate_shape + total) - gammaln(rate_shape) - total * np.log(rate_shape)
        return cls(*map(float, (shape, total, rate_shape or 1, (rate_shape or 1) / mean_rate, constant)))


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

    def posterior(self, name: str, prior: Prior, hierarchical: bool) -> Posterior:
        side = jax.device_get(self)
        factors = Gamma(side.shape[None], side.rate[None])
        if not hierarchical:
            return {f"{name}_factors": factors}
        rate = np.float32(prior.rate_rate) + factors.mean.sum(-1)
        shape = np.full_like(rate, prior.rate_shape + prior.total_shape)
        return {f"{name}_factors": factors, f"{name}_rate": Gamma(shape, rate)}


class Summary(NamedTuple):
    """What a sweep needs to know of one side."""

    weights: jax.Array  # exp E[log factor], each row scaled to a largest entry of 1
    log_scale: jax.Array  # by row: the log of that scale
    totals: jax.Array  # by factor: the sum of the means
    row_rate: jax.Array  # by row: the expected rate of the factors' prior
    elbo: jax.Array  # by row: E[log prior] + entropy


def scaled_weights(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """exp(logs) with each row scaled to a largest entry of 1, and the log of that scale."""
    log_scale = logs.max(1)
    return jnp.exp(jnp.maximum(logs - log_scale[:, None], _LOWEST_LOG_WEIGHT)), log_scale


def summarise(side: Side, prior: Prior, use_means: jax.Array, hierarchical: bool) -> Summary:
    def of_rows(
        shape: jax.Array, row_rate: jax.Array, prior_shape: Any = prior.shape
    ) -> tuple[jax.Array, ...]:
        rate = row_rate[:, None] + side.exposure
        psi, log_rate = digamma(shape), jnp.log(rate)
        weights, log_scale = scaled_weights(jnp.where(use_means, jnp.log(shape), psi) - log_rate)
        elbo = (entropy_of_shape(shape) + (prior_shape - 1) * psi - prior_shape * log_rate).sum(1)
        return weights, log_scale, (shape / rate).sum(1), elbo

    by_row = [prior.shape] if jnp.ndim(prior.shape) else []
    weights, log_scale, row_total, elbo = map_rows(of_rows, side.shape, side.row_rate, *by_row)
    if hierarchical:
        rate_shape = prior.rate_shape + prior.total_shape
        row_rate = rate_shape / (prior.rate_rate + row_total)
        elbo -= rate_shape * jnp.log1p(row_total / prior.rate_rate)
    else:
        row_rate = jnp.full_like(row_total, prior.rate_shape / prior.rate_rate)
        elbo -= row_rate * row_total
    totals = column_sums(side.shape / side.rate)
    return Summary(weights, log_scale, totals, row_rate, elbo + prior.log_normaliser)
