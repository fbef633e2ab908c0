"""Natural-gradient steps for the conjugate Gamma sites. A whole step is one of coordinate ascent.

The expected log joint is linear in such a site's E[log z] and E[z]. Its two slopes there are the natural
parameters of the site's best Gamma: the concentration − 1, and −rate.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from probrec.distributions.traces import Params
from probrec.inference.engine import averaging_step
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.guide import parameter
from probrec.inference.svi.marginals import Moments
from probrec.inference.svi.minibatches import Minibatches, by_row

_MIN_CONCENTRATION = 1e-6
_MIN_STEP_BESIDE_GRADIENTS = 0.2  # slower averages would lose touch with the other sites


@dataclass(frozen=True)
class NaturalGradients:
    sites: list[str]
    is_noisy: bool  # whether dropout or draws make each step's target differ
    is_beside_gradients: bool  # whether other parameters take gradient steps
    minibatches: Minibatches | None

    @property
    def param_names(self) -> list[str]:
        return [parameter(site, role) for site in self.sites for role in ("concentration", "mean")]

    def step(self, objective: Objective, steps_taken: jax.Array, user_weights: jax.Array | None) -> Params:
        """The sites' new parameters. Each site's step sees those of the sites before it."""
        local_sites = [site for site in self.sites if self._is_local(site)]
        shared_sites = [site for site in self.sites if not self._is_local(site)]
        moments = dict(objective.moments)
        params = {}
        for site in local_sites + shared_sites:
            old = objective.marginals[site]
            slopes = _slopes(objective, moments, site)
            step_size = self._step_size(site, steps_taken)
            if user_weights is not None and self._is_local(site):
                # A user's own terms are all in the batch, so the batch's scale is taken out again.
                slopes = Moments(slopes.mean / self._n_batches, slopes.mean_log / self._n_batches)
                step_size = step_size * by_row(user_weights > 0, old.rate.ndim)

            new = _step_towards(old, slopes, step_size)
            moments[site] = Moments.of(new)
            params[parameter(site, "concentration")] = new.concentration
            params[parameter(site, "mean")] = moments[site].mean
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


def _slopes(objective: Objective, moments: Mapping[str, Moments], site: str) -> Moments:
    """The gradient of the expected log joint in one site's moments."""

    def log_joint(own: Moments) -> jax.Array:
        return objective.log_joint({**moments, site: own}, involving=site)

    return jax.grad(log_joint)(moments[site])


def _step_towards(old: dist.Gamma, slopes: Moments, step_size: jax.Array | float) -> dist.Gamma:
    best_concentration = jnp.maximum(1 + slopes.mean_log, _MIN_CONCENTRATION)
    best_rate = -slopes.mean
    concentration = (1 - step_size) * old.concentration + step_size * best_concentration
    rate = (1 - step_size) * old.rate + step_size * best_rate
    return dist.Gamma(concentration, rate, validate_args=False)
