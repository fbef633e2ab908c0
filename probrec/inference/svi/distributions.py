"""A Gamma and a Dirichlet that are quick to draw from, and the way to a distribution inside its wrappers."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

_BOOST_STEPS = 3
_MIN_LOG_DRAW = -40


class QuickGamma(dist.Gamma):
    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        log_gammas = _log_gamma_draw(key, self.concentration, self.shape(sample_shape))
        log_draws = log_gammas - jnp.log(self.rate)
        return jnp.exp(jnp.maximum(log_draws, _MIN_LOG_DRAW))


class QuickDirichlet(dist.Dirichlet):
    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        log_gammas = _log_gamma_draw(key, self.concentration, self.shape(sample_shape))
        log_draws = jax.nn.log_softmax(log_gammas)
        return jnp.exp(jnp.maximum(log_draws, _MIN_LOG_DRAW))


# The classes whose density is a Gamma's. Any other subclass may have changed it.
GAMMA_PRIORS = (dist.Gamma, QuickGamma, dist.Exponential)


def unwrap(distribution: dist.Distribution) -> dist.Distribution:
    """The distribution inside any `expand` and `to_event`."""
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def _log_gamma_draw(key: jax.Array, concentration: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """The log of a differentiable draw. It has no rejection loop, which would cost many passes.

    Gamma(a) = Gamma(a + 1) U^(1/a) holds exactly. After three such steps Wilson and Hilferty's cube of a
    Normal is within 0.003 of the distribution function.
    """
    normal_key, uniform_key = jax.random.split(key)
    boosted = concentration + _BOOST_STEPS
    cube_root = 1 - 1 / (9 * boosted) + jax.random.normal(normal_key, shape) / jnp.sqrt(9 * boosted)
    log_boosted_draw = jnp.log(boosted) + 3 * jnp.log(jnp.maximum(cube_root, 1e-3))

    exponentials = jax.random.exponential(uniform_key, (_BOOST_STEPS, *shape))  # each is a −log U
    log_shrinkage = sum(exponentials[step] / (concentration + step) for step in range(_BOOST_STEPS))
    return log_boosted_draw - log_shrinkage
