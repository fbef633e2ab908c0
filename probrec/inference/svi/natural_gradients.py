"""Natural-gradient steps for the conjugate sites. A whole step is one of coordinate ascent.

The expected log joint is linear in a Gamma site's E[log z] and E[z]. Its two slopes there are the natural
parameters of the site's best Gamma: the concentration − 1, and −rate. Its slope in a Normal site's variance
is −½ of the best precision, and the best mean is the top of a quadratic, which conjugate gradient climbs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probrec.distributions.traces import Params
from probrec.inference.engine import averaging_step
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.guide import Site, parameter
from probrec.inference.svi.marginals import Moments, NormalMoments, SiteMoments, moments_of
from probrec.inference.svi.minibatches import Minibatches, by_row

_MIN_CONCENTRATION = 1e-6
_MIN_STEP_BESIDE_GRADIENTS = 0.2  # slower averages would lose touch with the other sites
_SOLVER_STEPS = 2
_TINY = 1e-30

Own = TypeVar("Own", Moments, NormalMoments)
Masks = Mapping[str, jax.Array]  # by site: which of its entries may move. It broadcasts


@dataclass(frozen=True)
class NaturalGradients:
    sites: Mapping[str, Site]
    is_noisy: bool  # whether dropout or draws make each step's target differ
    is_beside_gradients: bool  # whether other parameters take gradient steps
    minibatches: Minibatches | None

    @property
    def param_names(self) -> list[str]:
        roles = {"gamma": ("concentration", "mean"), "normal": ("loc", "scale")}
        return [parameter(name, role) for name, site in self.sites.items() for role in roles[site.family]]

    def step(
        self, objective: Objective, steps_taken: jax.Array, user_weights: jax.Array | None, moving: Masks
    ) -> Params:
        """The sites' new parameters. Each site's step sees those of the sites before it."""
        local_sites = [site for site in self.sites if self._is_local(site)]
        shared_sites = [site for site in self.sites if not self._is_local(site)]
        moments = dict(objective.moments)
        params = {}
        for site in local_sites + shared_sites:
            old = objective.marginals[site]
            step_size = self._step_size(site, steps_taken) * moving.get(site, 1)
            scale = 1.0
            if user_weights is not None and self._is_local(site):
                # A user's own terms are all in the batch, so the batch's scale is taken out again.
                scale = 1 / self._n_batches
                step_size = step_size * by_row(user_weights > 0, len(old.shape()))

            slopes_at = _slopes(objective, moments, site, scale)
            own = moments[site]
            if isinstance(own, NormalMoments):
                new = _normal_step(own, slopes_at, jnp.asarray(step_size))
                params |= {parameter(site, "loc"): new.loc, parameter(site, "scale"): new.scale}
            else:
                new = _gamma_step(old, slopes_at(own), step_size)
                params |= {
                    parameter(site, "concentration"): new.concentration,
                    parameter(site, "mean"): new.mean,
                }
            moments[site] = moments_of(new)
        return params

    @property
    def _n_batches(self) -> int:
        return 1 if self.minibatches is None else self.minibatches.count

    def _is_local(self, site: str) -> bool:
        return self.minibatches is not None and site in self.minibatches.local_names

    def _step_size(self, site: str, steps_taken: jax.Array) -> jax.Array | float:
        """Noisy targets are averaged. A shared site's step is spread over the batches of an epoch."""
        epochs = steps_taken // self._n_batches
        min_step = _MIN_STEP_BESIDE_GRADIENTS if self.is_beside_gradients else 0.0
        averaging = jnp.maximum(averaging_step(epochs), min_step)
        if self.minibatches is not None and not self._is_local(site):
            return averaging / self._n_batches
        return averaging if self.is_noisy else 1.0


def _slopes(
    objective: Objective, moments: Mapping[str, SiteMoments], site: str, scale: float
) -> Callable[[Own], Own]:
    """The gradient of the expected log joint in one site's moments."""
    return jax.grad(lambda own: scale * objective.log_joint({**moments, site: own}, involving=site))


def _gamma_step(old: dist.Gamma, slopes: Moments, step_size: jax.Array | float) -> dist.Gamma:
    best_concentration = jnp.maximum(1 + slopes.mean_log, _MIN_CONCENTRATION)
    best_rate = -slopes.mean
    concentration = (1 - step_size) * old.concentration + step_size * best_concentration
    rate = (1 - step_size) * old.rate + step_size * best_rate
    return dist.Gamma(concentration, rate, validate_args=False)


class _Search(NamedTuple):
    """The state of conjugate gradient, with the diagonal as its preconditioner."""

    first_slope: jax.Array
    precision: jax.Array
    change: jax.Array  # of the mean, so far
    residual: jax.Array
    direction: jax.Array
    residual_norm: jax.Array


def _normal_step(
    old: NormalMoments, slopes_at: Callable[[NormalMoments], NormalMoments], step_size: jax.Array
) -> dist.Normal:
    is_moving = step_size > 0
    typical_size = _root_mean_square(old.mean) + jnp.sqrt(old.variance.mean())

    def iterate(number: jax.Array, search: _Search) -> _Search:
        # Round 0 has no direction, and finds the slope itself, so only one gradient is compiled. The other
        # rounds go far enough for the slope's change to be more than rounding: a quadratic is exact anywhere.
        is_first = number == 0
        stride = typical_size / (_root_mean_square(search.direction) + _TINY**0.5)
        slopes = slopes_at(old._replace(mean=old.mean + stride * search.direction))
        slope = slopes.mean * is_moving
        first_slope = jnp.where(is_first, slope, search.first_slope)
        precision = jnp.where(is_first, jnp.maximum(-2 * slopes.variance, _TINY), search.precision)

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
    best = jax.lax.fori_loop(0, _SOLVER_STEPS + 1, iterate, start)

    precision = (1 - step_size) / old.variance + step_size * best.precision
    mean = old.mean + step_size * best.precision / precision * best.change
    return dist.Normal(mean, precision**-0.5, validate_args=False)


def _root_mean_square(array: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(array).mean())
