"""E[log p] of one site, for each pairing of prior and guide that has a closed form."""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from probrec.distributions.base import ARGUMENTS
from probrec.distributions.counts import CountLikelihood, PoissonFactorization
from probrec.distributions.gaussian import GaussianFactorization
from probrec.inference.svi.distributions import GAMMA_PRIORS
from probrec.inference.svi.marginals import Moments, NormalMoments, SiteMoments
from probrec.inference.updates.special import trigamma
from probrec.sparse.counts import SparseCounts


class ClosedForm(Enum):
    """Each is named for the model's distribution."""

    COUNTS = auto()
    GAUSSIAN_FACTORIZATION = auto()
    GAMMA = auto()
    LOG_NORMAL = auto()
    HALF_NORMAL = auto()
    NORMAL = auto()
    DIRICHLET = auto()


class Need(Enum):
    """What a closed form must know of one argument."""

    MEANS = auto()  # the arithmetic one, and the geometric one or less
    PRECISION = auto()  # both means of its inverse square
    VARIANCE = auto()  # and the mean
    UNCORRELATED_ROWS = auto()  # the same, where no two entries of a row are correlated


# Any other argument is taken at a draw.
NEEDS: Mapping[ClosedForm | None, Mapping[str, Need]] = {
    ClosedForm.COUNTS: dict.fromkeys((*ARGUMENTS, "extra_weights"), Need.MEANS),
    ClosedForm.GAUSSIAN_FACTORIZATION: {
        **dict.fromkeys(ARGUMENTS, Need.UNCORRELATED_ROWS),
        "precision": Need.MEANS,
    },
    ClosedForm.GAMMA: {"rate": Need.MEANS},
    ClosedForm.NORMAL: {"loc": Need.VARIANCE, "scale": Need.PRECISION},
}

# By the prior's exact class, for a site whose guide is a Gamma or a LogNormal.
_OF_POSITIVE_SITE = {
    **dict.fromkeys(GAMMA_PRIORS, ClosedForm.GAMMA),
    dist.LogNormal: ClosedForm.LOG_NORMAL,
    dist.HalfNormal: ClosedForm.HALF_NORMAL,
}
# For a site whose guide is of its prior's class.
_OF_SAME_FAMILY = {dist.Normal: ClosedForm.NORMAL, dist.Dirichlet: ClosedForm.DIRICHLET}


class Expected(NamedTuple):
    """One argument of a distribution, with its sites at their two means. A drawn site stays at its draw."""

    geometric: jax.Array
    arithmetic: jax.Array
    variance: jax.Array  # 0 unless the closed form needs it


def find_closed_form(prior: dist.Distribution, q: dist.Distribution | None) -> ClosedForm | None:
    """`q` is the site's independent marginal, if it has one."""
    if isinstance(prior, CountLikelihood):
        return ClosedForm.COUNTS
    if type(prior) is GaussianFactorization:
        return ClosedForm.GAUSSIAN_FACTORIZATION
    if isinstance(q, dist.Gamma | dist.LogNormal):
        return _OF_POSITIVE_SITE.get(type(prior))
    if type(prior) is type(q):
        return _OF_SAME_FAMILY[type(q)]
    return None


def expected_log_likelihood(
    likelihood: CountLikelihood | GaussianFactorization,
    counts: SparseCounts,
    expected: Mapping[str, Expected],
) -> jax.Array:
    """By user. It is exact for the Gaussian, and a lower bound for counts."""
    likelihood.check_counts(counts)
    theta = expected["user_factors"]
    beta = expected["item_factors"]
    means = theta.arithmetic, beta.arithmetic
    if isinstance(likelihood, GaussianFactorization):
        squared_errors = likelihood.squared_errors(counts, means)
        squared_errors += likelihood.score_variances(counts, means, (theta.variance, beta.variance))
        precision = expected["precision"]
        return likelihood.log_prob_of(counts, squared_errors, precision.geometric, precision.arithmetic)

    geometric_means = theta.geometric, beta.geometric
    if isinstance(likelihood, PoissonFactorization) and "extra_weights" in expected:
        weights = expected["extra_weights"]
        return likelihood.bound(counts, geometric_means, means, (weights.geometric, weights.arithmetic))
    return likelihood.bound(counts, geometric_means, means)


def expected_log_prior(
    form: ClosedForm,
    prior: dist.Distribution,
    q: dist.Distribution,
    z: SiteMoments,
    expected: Mapping[str, Expected],
) -> jax.Array:
    """By entry of a latent site, whose guide `q` has the moments `z`."""
    if isinstance(z, NormalMoments):
        return _normal(z, expected["loc"], expected["scale"])
    match form:
        case ClosedForm.GAMMA:
            return _gamma(prior, z, expected["rate"])
        case ClosedForm.LOG_NORMAL:
            return _log_normal(prior, q, z)
        case ClosedForm.HALF_NORMAL:
            return _half_normal(prior, q, z)
        case ClosedForm.DIRICHLET:
            return _dirichlet(prior, z)
    raise ValueError(f"{form} is not that of a prior")


def _gamma(prior: dist.Gamma | dist.Exponential, z: Moments, rate: Expected) -> jax.Array:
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


def _normal(z: NormalMoments, loc: Expected, scale: Expected) -> jax.Array:
    """The scale is a precision to the power −½, so at that precision's mean it gives E[1 / scale²]."""
    squared_error = (z.mean - loc.arithmetic) ** 2 + z.variance + loc.variance
    log_normaliser = jnp.log(scale.geometric * math.sqrt(2 * math.pi))
    return -squared_error / (2 * scale.arithmetic**2) - log_normaliser


def _dirichlet(prior: dist.Dirichlet, z: Moments) -> jax.Array:
    """The simplex's one term is shared out among its entries."""
    concentration = prior.concentration
    by_entry = (concentration - 1) * z.mean_log - gammaln(concentration)
    by_simplex = gammaln(concentration.sum(-1, keepdims=True))
    return by_entry + by_simplex / concentration.shape[-1]
