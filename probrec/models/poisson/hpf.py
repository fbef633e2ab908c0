"""Hierarchical Poisson factorization (Gopalan, Hofman and Blei 2015)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.distributions.likelihoods import LIKELIHOODS
from probrec.errors import check_choice, check_flag, check_positive
from probrec.models.base import EngineSpec
from probrec.models.factors import Data, check_factors, default_factors
from probrec.models.poisson.base import CountModel
from probrec.models.poisson.hpf_engine import HPFAscent, typical_factor
from probrec.models.poisson.variants import Prior, WithPriors


@dataclass(frozen=True)
class HPF(CountModel):
    """Hierarchical Poisson factorization, for counts and implicit feedback.

        user_rate[u]       ~ Gamma(rate_shape, rate_shape / mean_user_rate)
        user_factors[u, k] ~ Gamma(user_shape, user_rate[u])
        item_rate[i]       ~ Gamma(rate_shape, rate_shape / mean_item_rate)
        item_factors[i, k] ~ Gamma(item_shape, item_rate[i])
        counts[u, i]       ~ Poisson(user_factors[u] · item_factors[i])

    Args:
        factors: By default 1.25 √(the effective number of items), at most 128.
        hierarchical: If false, every rate is fixed at its mean.
        user_shape, item_shape: Smaller shapes put a user or an item in fewer factors.
        rate_shape: A smaller one lets activity and popularity vary more.
        mean_user_rate, mean_item_rate: By default such that typical factors give the data's mean count.
        likelihood: "poisson"; "bernoulli", for whether a count is above 0; or "negative-binomial", with
            concentration ~ LogNormal(0, 2).
    """

    name = "hpf"
    space: ClassVar = {"factors": (8, 256), "user_shape": (0.01, 1.0), "item_shape": (0.01, 1.0)}

    factors: int | None = None
    hierarchical: bool = True
    user_shape: float = 0.1
    item_shape: float = 0.1
    rate_shape: float = 3.0
    mean_user_rate: float | None = None
    mean_item_rate: float | None = None
    likelihood: str = "poisson"

    def __call__(self, data: Data) -> None:
        self.resolve(data).declare(data, self.item_shape)

    def declare(self, data: Data, item_shape: Any) -> None:
        """`item_shape` is one number, or items × factors."""
        options: dict[str, Any] = {"capacity": int(4 * data.total) + 4096}
        if "concentration" in self.latent_sites:
            options = {"concentration": numpyro.sample("concentration", dist.LogNormal(0.0, 2.0))}
        with numpyro.plate("item", data.n_items):
            beta = self._sample_factors("item", item_shape, self.mean_item_rate)
        with numpyro.plate("user", data.n_users):
            theta = self._sample_factors("user", self.user_shape, self.mean_user_rate)
            numpyro.sample("counts", LIKELIHOODS[self.likelihood](theta, beta, **options), obs=data.counts)

    def _sample_factors(self, side: str, shape: Any, mean_rate: float | None) -> jax.Array:
        assert mean_rate is not None
        rate = jnp.asarray(mean_rate)
        if self.hierarchical:
            rate = numpyro.sample(f"{side}_rate", dist.Gamma(self.rate_shape, self.rate_shape / mean_rate))
        prior = dist.Gamma(shape * jnp.ones(self.factors), rate[..., None]).to_event(1)
        return numpyro.sample(f"{side}_factors", prior)

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        if self.likelihood != "poisson":
            return super().engines
        return {"cavi": self.cavi, **super().engines}

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> HPFAscent:
        return HPFAscent(self, data, dropout)

    @property
    def latent_sites(self) -> tuple[str, ...]:
        spread = ("concentration",) * (self.likelihood == "negative-binomial")
        return ("user_factors", "item_factors", *("user_rate", "item_rate") * self.hierarchical, *spread)

    def keeps_counts(self, data: Data) -> bool:
        return self.likelihood == "negative-binomial"

    def with_priors(self, **priors: Prior) -> WithPriors:
        """A variant with other priors, by site name, such as `item_rate=dist.LogNormal(0, 1)`."""
        return WithPriors(self, priors)

    def resolve(self, data: Data) -> Self:
        factors = self.factors or default_factors(data)
        typical = typical_factor(data, factors)
        return replace(
            self,
            factors=factors,
            mean_user_rate=self.mean_user_rate or self.user_shape / typical,
            mean_item_rate=self.mean_item_rate or self.item_shape / typical,
        )

    def __post_init__(self) -> None:
        check_factors(self.factors)
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
        self._check(check_flag, "hierarchical")
        self._check(
            check_positive, "user_shape", "item_shape", "rate_shape", "mean_user_rate", "mean_item_rate"
        )
