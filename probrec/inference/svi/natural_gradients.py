"""Natural-gradient steps for the conjugate sites. A whole step is one of coordinate ascent.

The expected log joint is linear in a Gamma site's E[log z] and E[z]. Its two slopes there are the natural
parameters of the site's best Gamma: the concentration − 1, and −rate. `normal_steps.py` has a Normal site's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.typing import ArrayLike

from probrec.distributions.traces import Params
from probrec.inference.engine import averaging_step
from probrec.inference.svi.dependence import sites_behind
from probrec.inference.svi.elbo import Objective
from probrec.inference.svi.guide import Site, parameter
from probrec.inference.svi.marginals import Moments, NormalMoments, SiteMoments, moments_of
from probrec.inference.svi.minibatches import Minibatches, by_row
from probrec.inference.svi.normal_steps import climb, couples_entries, jump, normal_step

_MIN_CONCENTRATION = 1e-6
_MIN_STEP_BESIDE_GRADIENTS = 0.2  # slower averages would lose touch with the other sites

Own = TypeVar("Own", Moments, NormalMoments)
Masks = Mapping[str, ArrayLike]  # by site: which of its entries may move. It broadcasts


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
        # A likelihood's precision goes first, where it shares its passes over the data with the ELBO.
        precisions = sites_behind(
            x.arguments["precision"] for x in objective.terms.values() if "precision" in x.arguments
        )
        order = sorted(self.sites, key=lambda site: (not self._is_local(site), site not in precisions))
        moments = dict(objective.moments)
        params: Params = {}
        for site in order:
            old = objective.marginals[site]
            step_size = self._step_size(site, steps_taken) * jnp.asarray(moving.get(site, 1))
            scale = 1.0
            if user_weights is not None and self._is_local(site):
                # A user's own terms are all in the batch, so the batch's scale is taken out again.
                scale = 1 / self._n_batches
                step_size = step_size * by_row(user_weights > 0, len(old.shape()))

            slopes_at = _slopes(objective, moments, site, scale)
            own = moments[site]
            if isinstance(own, NormalMoments):
                solve = climb if couples_entries(objective, site) else jump
                new = normal_step(own, solve(own, slopes_at, step_size > 0), step_size)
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
