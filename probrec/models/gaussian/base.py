"""What the Gaussian models share: a hand-written engine first, and SVI for any change of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import jax
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import LOOP_OPTIONS, EngineSpec, Model, Trained
from probrec.models.declared.base import DeclaredModel
from probrec.models.declared.variants import Prior, WithPriors


@dataclass(frozen=True)
class GaussianModel(DeclaredModel):
    """A NumPyro function whose factors have Normal priors."""

    def with_priors(self, **priors: Prior) -> WithPriors:
        """A variant with other priors, by site name."""
        return WithPriors(self, priors)

    @property
    def latent_sites(self) -> tuple[str, ...]:
        return "user_factors", "item_factors"

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        return Model.why_not_fitted_by(self, method, engines)

    def default_chains(self, data: Interactions) -> int:
        return 1

    @property
    def search_chains(self) -> None:
        return None


def hand_written(train: Callable[[Interactions, FitOptions], Trained], shards: bool = False) -> EngineSpec:
    """An iterative engine. The method "cavi" asks any model for its hand-written one."""
    return EngineSpec(train, LOOP_OPTIONS, shards=shards, aliases=("cavi",))


def normal_factors(site: str, factors: int, precision: float) -> jax.Array:
    """Declare one side's factors, inside its plate, under a prior that is centred on 0."""
    return numpyro.sample(site, dist.Normal(0.0, precision**-0.5).expand([factors]).to_event(1))
