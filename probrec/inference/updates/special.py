"""ψ and log Γ for positive arguments.

JAX's own also cover negative ones, at several times the cost of a pass over the data. These evaluate the
asymptotic series at y = x + 3, where it is as exact as float32 allows, and step back by Γ(x + 1) = x Γ(x).
The last coefficient of the series for ψ and ψ′ is adjusted to stand for the terms that are left out.
"""

import math

import jax
import jax.numpy as jnp

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@jax.custom_jvp
def digamma(x: jax.Array) -> jax.Array:
    y = x + 3
    series = _digamma_series(y)
    digamma_y = jnp.log(y) - 0.5 / y - series
    return digamma_y - 1 / x - _next_two_reciprocals(x)


def trigamma(x: jax.Array) -> jax.Array:
    y = x + 3
    z = 1 / (y * y)
    trigamma_y = (1 + 0.5 / y + z * (1 / 6 - z * (1 / 30 - z * (1 / 42 - z / 36)))) / y
    return trigamma_y + 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 2) ** 2


digamma.defjvps(lambda tangent, _, x: tangent * trigamma(x))


def log_gamma(x: jax.Array) -> jax.Array:
    y = x + 3
    logs = (x - 0.5) * jnp.log(y) - _log_shift_ratio(x, y)
    return logs - y + _stirling_series(y) + _HALF_LOG_TWO_PI


def entropy_of_shape(x: jax.Array) -> jax.Array:
    """The entropy of Gamma(x, 1), x + log Γ(x) + (1 − x) ψ(x), with the large terms cancelled by hand."""
    y = x + 3
    log_y_minus_digamma_y = 0.5 / y + _digamma_series(y)
    log_y_minus_digamma_x = log_y_minus_digamma_y + (1 / x + _next_two_reciprocals(x))
    logs = 0.5 * jnp.log(y) - _log_shift_ratio(x, y)
    return logs + _stirling_series(y) + (x - 1) * log_y_minus_digamma_x + (_HALF_LOG_TWO_PI - 3)


def _digamma_series(y: jax.Array) -> jax.Array:
    """log y − 1 / 2y − ψ(y)."""
    z = 1 / (y * y)
    return z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 262)))


def _stirling_series(y: jax.Array) -> jax.Array:
    """What log Γ(y) has beyond Stirling's formula."""
    z = 1 / (y * y)
    return (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z / 1680))) / y


def _next_two_reciprocals(x: jax.Array) -> jax.Array:
    """1 / (x + 1) + 1 / (x + 2), in one division."""
    return (2 * x + 3) / ((x + 1) * (x + 2))


def _log_shift_ratio(x: jax.Array, y: jax.Array) -> jax.Array:
    """log(x (x + 1) (x + 2) / y³). Each factor is divided first, so that the product cannot overflow."""
    return jnp.log((x / y) * ((x + 1) / y) * ((x + 2) / y))
