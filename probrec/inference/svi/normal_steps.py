"""The coordinate step of a conjugate Normal site.

The expected log joint's slope in the site's variance is −½ of its best precision, and its best mean is the
top of a quadratic.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probrec.distributions.base import ARGUMENTS
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.marginals import NormalMoments

_SOLVER_STEPS = 2
_TINY = 1e-30

Slopes = Callable[[NormalMoments], NormalMoments]  # the gradient in the site's moments


class Best(NamedTuple):
    change: jax.Array  # of the mean
    precision: jax.Array


def couples_entries(objective: Objective, site: str) -> bool:
    """Whether some score holds several of the site's entries, as it does of factors and not of a bias."""
    shape = objective.marginals[site].shape()
    arguments = [
        term.arguments[name]
        for term in objective.terms.values()
        for name in ARGUMENTS
        if name in term.arguments
    ]
    factor_axes = [argument.uses[site].axes[-1].site_axis for argument in arguments if site in argument.uses]
    return any(axis is not None and shape[axis] > 1 for axis in factor_axes)


def normal_step(old: NormalMoments, best: Best, step_size: jax.Array) -> dist.Normal:
    """So far towards the best, in the natural parameters."""
    precision = (1 - step_size) / old.variance + step_size * best.precision
    mean = old.mean + step_size * best.precision / precision * best.change
    return dist.Normal(mean, precision**-0.5, validate_args=False)


def jump(old: NormalMoments, slopes_at: Slopes, is_moving: jax.Array) -> Best:
    """Each entry has a quadratic of its own."""
    slopes = slopes_at(old)
    precision = _precision(slopes)
    return Best(slopes.mean * is_moving / precision, precision)


class _Search(NamedTuple):
    """The state of conjugate gradient, with the diagonal as its preconditioner."""

    first_slope: jax.Array
    precision: jax.Array
    change: jax.Array  # of the mean, so far
    residual: jax.Array
    direction: jax.Array
    residual_norm: jax.Array


def climb(old: NormalMoments, slopes_at: Slopes, is_moving: jax.Array) -> Best:
    """By a few steps of conjugate gradient."""
    typical_size = _root_mean_square(old.mean) + jnp.sqrt(old.variance.mean())

    def iterate(number: jax.Array, search: _Search) -> _Search:
        # Round 0 has no direction, and finds the slope itself, so only one gradient is compiled. The other
        # rounds go far enough for the slope's change to be more than rounding: a quadratic is exact anywhere.
        is_first = number == 0
        stride = typical_size / (_root_mean_square(search.direction) + _TINY**0.5)
        slopes = slopes_at(old._replace(mean=old.mean + stride * search.direction))
        slope = slopes.mean * is_moving
        first_slope = jnp.where(is_first, slope, search.first_slope)
        precision = jnp.where(is_first, _precision(slopes), search.precision)

        curvature = (first_slope - slope) / stride  # the precision matrix times the direction
        along_direction = jnp.vdot(search.direction, curvature)
        distance = jnp.where(along_direction > 0, search.residual_norm / along_direction, 0)
        residual = jnp.where(is_first, slope, search.residual - distance * curvature)

        preconditioned = residual / precision
        residual_norm = jnp.vdot(residual, preconditioned)
        momentum = residual_norm / (search.residual_norm + _TINY)
        direction = preconditioned + jnp.where(is_first, 0, momentum) * search.direction
        change = search.change + distance * search.direction
        return _Search(first_slope, precision, change, residual, direction, residual_norm)

    zeros = jnp.zeros_like(old.mean)
    start = _Search(zeros, zeros, zeros, zeros, zeros, jnp.zeros((), zeros.dtype))
    end = jax.lax.fori_loop(0, _SOLVER_STEPS + 1, iterate, start)
    return Best(end.change, end.precision)


def _root_mean_square(array: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(array).mean())


def _precision(slopes: NormalMoments) -> jax.Array:
    return jnp.maximum(-2 * slopes.variance, _TINY)
