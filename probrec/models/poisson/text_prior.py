"""What PFEP and CTMP share: item factors whose prior comes from the items' text."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probrec.data.interactions import Interactions
from probrec.distributions.likelihoods import PoissonFactorization
from probrec.errors import InputError
from probrec.models.base import Model
from probrec.models.factors import Data
from probrec.models.poisson.variants import Prior, WithPriors
from probrec.sparse.counts import TextData

POINT = {"point": True}
_PRECISION_A_COUNT = 2.0


class PositiveNormal(dist.Normal):
    """A Normal's density on positive values alone. A normaliser would depend on the mean, and so move it."""

    support = constraints.positive

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return dist.TruncatedNormal(self.loc, self.scale, low=0.0).sample(key, sample_shape)


@dataclass(frozen=True)
class TextModel(Model):
    def prepare(self, data: Interactions) -> Interactions:
        """The data with its text encoded, which saves doing so at each call in your own SVI."""
        return replace(data, text=self.encode(data).on_device())  # type: ignore[union-attr]

    def text_of(self, data: Data) -> TextData:
        if data.text is None and isinstance(data, Interactions):
            data = self.prepare(data)
        if data.text is None:
            raise InputError(f"{self.name} needs the items' text: start from model.prepare(data).")
        return data.text

    def with_priors(self, **priors: Prior) -> WithPriors:
        """A variant with other priors for the sites that the text has no part in."""
        return WithPriors(self, priors)

    def _scaled_to(self: Any, data: Data) -> Any:
        """For a Normal prior: item factors that add up to about 1, with a pull as strong as their counts'."""
        count = max(data.total, 1e-6) / data.n_items
        return replace(
            self,
            strength=self.strength or _PRECISION_A_COUNT * count,
            mean_user_rate=self.mean_user_rate or self.user_shape * data.n_users / count,
        )

    def _observe_around(self: Any, centre: jax.Array, data: Data, item_plate: Any) -> None:
        """The rest of the model, where the item factors have a Normal prior."""
        with item_plate:
            beta = numpyro.sample(
                "item_factors", PositiveNormal(centre, self.strength**-0.5).to_event(1), infer=POINT
            )
        with numpyro.plate("user", data.n_users):
            prior = dist.Gamma(jnp.full(self.factors, self.user_shape), self.mean_user_rate)
            theta = numpyro.sample("user_factors", prior.to_event(1))
            numpyro.sample("counts", PoissonFactorization(theta, beta), obs=data.counts)
