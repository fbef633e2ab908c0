"""What the Gaussian models share: each has one hand-written engine, and NumPyro fits any change of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import jax
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import LOOP_OPTIONS, EngineSpec, Model, Trained


@dataclass(frozen=True)
class GaussianModel(Model):
    """A NumPyro function whose factors have Normal priors."""

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        if not engines:
            return "A changed Gaussian model has no engine here. Fit it with NumPyro's own SVI or MCMC."
        methods = " or ".join(map(repr, engines))
        return f"{self.name} is fitted by {methods}. For {method!r}, hand it to NumPyro itself."


def hand_written(train: Callable[[Interactions, FitOptions], Trained], shards: bool = False) -> EngineSpec:
    """An iterative engine. The method "cavi" asks any model for its hand-written one."""
    return EngineSpec(train, LOOP_OPTIONS, shards=shards, aliases=("cavi",))


def normal_factors(data: Interactions, factors: int, precision: float) -> tuple[jax.Array, jax.Array]:
    """Declare the users' and the items' factors, under one prior that is centred on 0."""
    prior = dist.Normal(0.0, precision**-0.5).expand([factors]).to_event(1)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("user_factors", prior)
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("item_factors", prior)
    return theta, beta
