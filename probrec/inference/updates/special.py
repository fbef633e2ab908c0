"""ψ and log Γ for positive arguments.

JAX's own also cover negative ones, at several times the cost of a pass over the data. These shift the
argument up by three and use the asymptotic series, which is as exact there as float32 allows.
"""

import math

import jax
import jax.numpy as jnp


@jax.custom_jvp
def digamma(x: jax.Array) -> jax.Array:
    y = x + 3
    z = 1 / (y * y)
    series = z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 262)))
    return jnp.log(y) - 0.5 / y - series - 1 / x - (2 * x + 3) / ((x + 1) * (x + 2))


def trigamma(x: jax.Array) -> jax.Array:
    y = x + 3
    z = 1 / (y * y)
    series = (1 + 0.5 / y + z * (1 / 6 - z * (1 / 30 - z * (1 / 42 - z / 36)))) / y
    return series + 1 / x**2 + 1 / (x + 1) ** 2 + 1 / (x + 2) ** 2


digamma.defjvps(lambda tangent, _, x: tangent * trigamma(x))


def log_gamma(x: jax.Array) -> jax.Array:
    y = x + 3
    logs = (x - 0.5) * jnp.log(y) - jnp.log((x / y) * ((x + 1) / y) * ((x + 2) / y))
    return logs - y + _stirling(y) + 0.5 * math.log(2 * math.pi)


def _stirling(y: jax.Array) -> jax.Array:
    z = 1 / (y * y)
    return (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z / 1680))) / y


def entropy_of_shape(x: jax.Array) -> jax.Array:
    """The entropy of Gamma(x, 1), x + log Γ(x) + (1 − x) ψ(x), with the large terms cancelled by hand."""
    y = x + 3
    z = 1 / (y * y)
    log_y_less_digamma = 0.5 / y + z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 262)))
    log_y_less_digamma += 1 / x + (2 * x + 3) / ((x + 1) * (x + 2))
    logs = 0.5 * jnp.log(y) - jnp.log((x / y) * ((x + 1) / y) * ((x + 2) / y))
    return logs + _stirling(y) + (x - 1) * log_y_less_digamma + (0.5 * math.log(2 * math.pi) - 3)
