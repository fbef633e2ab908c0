"""Hierarchical Poisson factorization (Gopalan, Hofman and Blei 2015). `inference/hpf_ascent.py` fits it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.distributions.base import FactorLikelihood
from probrec.distributions.counts import (
    COUNT_LIKELIHOODS,
    BernoulliPoissonFactorization,
    NegativeBinomialFactorization,
    PoissonFactorization,
)
from probrec.errors import check_choice, check_flag, check_positive
from probrec.inference.hpf_ascent import DEFAULT_SHAPE, HPFAscent, Settings, typical_factor
from probrec.inference.updates.gamma_prior import DEFAULT_RATE_SHAPE, GammaPrior
from probrec.models.base import EngineSpec
from probrec.models.declared.base import DeclaredModel
from probrec.models.declared.variants import Prior, WithPriors
from probrec.models.factors import Data, check_factors, default_factors
from probrec.models.poisson.results import GammaFactors
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import FactorPosterior


@dataclass(frozen=True)
class HPF(DeclaredModel):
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
    result_kind = GammaFactors
    space: ClassVar = {"factors": (8, 256), "user_shape": (0.01, 1.0), "item_shape": (0.01, 1.0)}

    factors: int | None = None
    hierarchical: bool = True
    user_shape: float = DEFAULT_SHAPE
    item_shape: float = DEFAULT_SHAPE
    rate_shape: float = DEFAULT_RATE_SHAPE
    mean_user_rate: float | None = None
    mean_item_rate: float | None = None
    likelihood: str = "poisson"

    def __call__(self, data: Data) -> None:
        self.resolve(data).declare(data, self.item_shape)

    def declare(self, data: Data, item_shape: jax.Array | float) -> None:
        """The declaration of a resolved model. `item_shape` is one number, or items × factors."""
        factors, user_prior, item_prior = self.resolved_settings()
        likelihood = self._likelihood(data)
        with numpyro.plate("item", data.n_items):
            item_rate = _sample_rate("item_rate", item_prior)
            beta = _sample_factors("item_factors", item_shape * jnp.ones(factors), item_rate)
        with numpyro.plate("user", data.n_users):
            user_rate = _sample_rate("user_rate", user_prior)
            theta = _sample_factors("user_factors", user_prior.shape * jnp.ones(factors), user_rate)
            numpyro.sample("counts", likelihood(theta, beta), obs=data.counts)

    def _likelihood(self, data: Data) -> Callable[[jax.Array, jax.Array], FactorLikelihood]:
        """As a function of the users' and the items' factors."""
        if self.likelihood == "negative-binomial":
            concentration = numpyro.sample("concentration", dist.LogNormal(0.0, 2.0))
            return partial(NegativeBinomialFactorization, concentration=concentration)
        family = BernoulliPoissonFactorization if self.likelihood == "bernoulli" else PoissonFactorization
        return partial(family, capacity=int(4 * data.total) + 4096)  # the most events that a draw can hold

    @property
    def latent_sites(self) -> tuple[str, ...]:
        sites = ["user_factors", "item_factors"]
        if self.hierarchical:
            sites += ["user_rate", "item_rate"]
        if self.likelihood == "negative-binomial":
            sites.append("concentration")
        return tuple(sites)

    def with_priors(self, **priors: Prior) -> WithPriors:
        """A variant with other priors, by site name, such as `item_rate=dist.LogNormal(0, 1)`."""
        return WithPriors(self, priors)

    def keeps_counts(self, data: Data) -> bool:
        return self.likelihood == "negative-binomial"

    # Its engines

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        if self.likelihood != "poisson":
            return super().engines
        return {"cavi": self.cavi, **super().engines}

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> HPFAscent:
        return HPFAscent(self.resolve(data).resolved_settings(), data, dropout)

    def variant_start(self, data: Interactions) -> None:
        """None, as the default start is HPF's too, and leaves the factors' scale to the variant's priors."""

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        if not is_conjugate:
            return super().result(posterior, structure, is_conjugate)
        settings = self.resolved_settings()
        return GammaFactors.of(posterior, structure, settings.user_prior, settings.item_prior)

    # Its settings

    def resolve(self, data: Data) -> Self:
        factors = self.factors or default_factors(data)
        typical = typical_factor(data, factors)
        return replace(
            self,
            factors=factors,
            mean_user_rate=self.mean_user_rate or self.user_shape / typical,
            mean_item_rate=self.mean_item_rate or self.item_shape / typical,
        )

    def resolved_settings(self) -> Settings:
        """The numbers of a model that `resolve` has filled in."""
        assert self.factors is not None
        assert self.mean_user_rate is not None
        assert self.mean_item_rate is not None
        rate_shape = float(self.rate_shape) if self.hierarchical else None
        user_prior = GammaPrior(float(self.user_shape), float(self.mean_user_rate), rate_shape)
        item_prior = GammaPrior(float(self.item_shape), float(self.mean_item_rate), rate_shape)
        return Settings(self.factors, user_prior, item_prior)

    def __post_init__(self) -> None:
        check_factors(self.factors)
        check_choice("likelihood", self.likelihood, COUNT_LIKELIHOODS)
        self._check(check_flag, "hierarchical")
        self._check(
            check_positive, "user_shape", "item_shape", "rate_shape", "mean_user_rate", "mean_item_rate"
        )


def _sample_rate(site: str, prior: GammaPrior) -> jax.Array:
    """The rate of each row's factors, which is a site only in the hierarchical model."""
    if prior.rate_shape is None:
        return jnp.asarray(prior.mean_rate)
    return numpyro.sample(site, dist.Gamma(prior.rate_shape, prior.rate_shape / prior.mean_rate))


def _sample_factors(site: str, shape: jax.Array, row_rate: jax.Array) -> jax.Array:
    return numpyro.sample(site, dist.Gamma(shape, row_rate[..., None]).to_event(1))
