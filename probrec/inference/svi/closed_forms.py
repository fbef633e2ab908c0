"""E[log p] of one site, for each pairing of prior and guide that has a closed form."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from probrec.distributions.likelihoods import ARGUMENTS, Factorization, FactorLikelihood
from probrec.inference.svi.distributions import GAMMA_PRIORS
from probrec.inference.svi.marginals import Moments
from probrec.inference.updates.special import trigamma
from probrec.sparse.counts import SparseCounts


class ClosedForm(Enum):
    """Each is named for the model's distribution."""

    FACTORIZATION = auto()
    GAMMA = auto()
    LOG_NORMAL = auto()
    HALF_NORMAL = auto()
    NORMAL = auto()
    DIRICHLET = auto()


# The arguments of which a closed form needs only the two means.
LINEAR_ARGUMENTS: Mapping[ClosedForm | None, tuple[str, ...]] = {
    ClosedForm.FACTORIZATION: ARGUMENTS,
    ClosedForm.GAMMA: ("rate",),
}

# By the prior's exact class, for a site whose guide is a Gamma or a LogNormal.
_OF_POSITIVE_SITE = {
    **dict.fromkeys(GAMMA_PRIORS, ClosedForm.GAMMA),
    dist.LogNormal: ClosedForm.LOG_NORMAL,
    dist.HalfNormal: ClosedForm.HALF_NORMAL,
}
# For a site whose guide is of its prior's class.
_OF_SAME_FAMILY = {dist.Normal: ClosedForm.NORMAL, dist.Dirichlet: ClosedForm.DIRICHLET}


class Means(NamedTuple):
    """Of one argument of a distribution. Both are the argument's draw if they are not known."""

    geometric: jax.Array
    arithmetic: jax.Array


def find_closed_form(prior: dist.Distribution, q: dist.Distribution | None) -> ClosedForm | None:
    """`q` is the site's independent marginal, if it has one."""
    if isinstance(prior, FactorLikelihood) and not isinstance(prior, Factorization):
        return ClosedForm.FACTORIZATION
    if isinstance(q, dist.Gamma | dist.LogNormal):
        return _OF_POSITIVE_SITE.get(type(prior))
    if type(prior) is type(q):
        return _OF_SAME_FAMILY[type(q)]
    return None


def expected_log_likelihood(
    likelihood: FactorLikelihood, counts: SparseCounts, means: Mapping[str, Means]
) -> jax.Array:
    """The likelihood's lower bound, by user."""
    likelihood.check_counts(counts)
    theta = means["user_factors"]
    beta = means["item_factors"]
    return likelihood.bound(
        counts, geometric=(theta.geometric, beta.geometric), arithmetic=(theta.arithmetic, beta.arithmetic)
    )


def expected_log_prior(
    form: ClosedForm, prior: dist.Distribution, q: dist.Distribution, z: Moments, means: Mapping[str, Means]
) -> jax.Array:
    """By entry of a latent site, whose guide `q` has the moments `z`."""
    match form:
        case ClosedForm.GAMMA:
            return _gamma(prior, z, means["rate"])
        case ClosedForm.LOG_NORMAL:
            return _log_normal(prior, q, z)
        case ClosedForm.HALF_NORMAL:
            return _half_normal(prior, q, z)
        case ClosedForm.NORMAL:
            return _normal(prior, q)
        case ClosedForm.DIRICHLET:
            return _dirichlet(prior, z)
    raise ValueError(f"{form} is not that of a prior")


def _gamma(prior: dist.Gamma | dist.Exponential, z: Moments, rate: Means) -> jax.Array:
    shape = 1.0 if isinstance(prior, dist.Exponential) else prior.concentration
    log_constant = shape * jnp.log(rate.geometric) - gammaln(shape)
    log_kernel = (shape - 1) * z.mean_log - rate.arithmetic * z.mean
    return log_constant + log_kernel


def _log_normal(prior: dist.LogNormal, q: dist.Gamma | dist.LogNormal, z: Moments) -> jax.Array:
    variance_of_log = q.scale**2 if isinstance(q, dist.LogNormal) else trigamma(q.concentration)
    squared_error = (z.mean_log - prior.loc) ** 2 + variance_of_log
    log_normaliser = jnp.log(prior.scale * math.sqrt(2 * math.pi))
    return -squared_error / (2 * prior.scale**2) - z.mean_log - log_normaliser


def _half_normal(prior: dist.HalfNormal, q: dist.Gamma | dist.LogNormal, z: Moments) -> jax.Array:
    mean_square = z.mean**2 + q.variance
    log_normaliser = jnp.log(prior.scale * math.sqrt(math.pi / 2))
    return -mean_square / (2 * prior.scale**2) - log_normaliser


def _normal(prior: dist.Normal, q: dist.Normal) -> jax.Array:
    return prior.log_prob(q.loc) - q.variance / (2 * prior.variance)


def _dirichlet(prior: dist.Dirichlet, z: Moments) -> jax.Array:
    """The simplex's one term is shared out among its entries."""
    concentration = prior.concentration
    by_entry = (concentration - 1) * z.mean_log - gammaln(concentration)
    by_simplex = gammaln(concentration.sum(-1, keepdims=True))
    return by_entry + by_simplex / concentration.shape[-1]
