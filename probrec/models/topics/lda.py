"""Topic models, with a user as a document and an item as a word."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.distributions.likelihoods import PoissonFactorization
from probrec.errors import InputError, check_choice, check_non_negative, check_positive
from probrec.models.base import Model
from probrec.models.factors import Data, check_factors, default_factors
from probrec.models.poisson.variants import Prior, WithPriors
from probrec.sparse.similarity import SIMILARITIES

SAMPLERS = ("similarity", "mf", "random", "popular", "low")


@dataclass(frozen=True)
class LDA(Model):
    """Latent Dirichlet allocation (Blei, Ng and Jordan 2003): each user is a mixture of topics of items.

    topics[k]      ~ Dirichlet(eta)
    user_topics[u] ~ Dirichlet(alpha)
    counts[u]      ~ Multinomial(user_topics[u] @ topics)
    """

    name = "lda"
    space: ClassVar = {"factors": (8, 256), "alpha": (0.01, 1.0), "eta": (0.01, 1.0)}
    latent_sites = ("topics", "user_topics")

    factors: int | None = None
    alpha: float = 0.1
    eta: float = 0.1

    def __call__(self, data: Data) -> None:
        _declare(data, self.resolve(data).factors, self.alpha, self.eta, {})

    def with_priors(self, **priors: Prior) -> WithPriors:
        return WithPriors(self, priors)

    def resolve(self, data: Data) -> Self:
        return replace(self, factors=self.factors or default_factors(data))

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "alpha", "eta")


@dataclass(frozen=True)
class PLSA(Model):
    """Probabilistic latent semantic analysis (Hofmann 1999): LDA with flat priors and point estimates."""

    name = "plsa"
    space: ClassVar = {"factors": (4, 128)}

    factors: int | None = None

    def __call__(self, data: Data) -> None:
        _declare(data, self.resolve(data).factors, 1.0, 1.0, {"point": True})

    def resolve(self, data: Data) -> Self:
        return replace(self, factors=self.factors or default_factors(data))

    def __post_init__(self) -> None:
        check_factors(self.factors)


@dataclass(frozen=True)
class NegLDA(LDA):
    """LDA's score, less `weight` times that of a second LDA of items that each user is taken to dislike.

    Args:
        sampler: Picks those among the user's unused items: the lowest by "similarity" to their own or by
            "mf", at "random", or at random by "popular"ity. "low" takes those they rated below their mean.
        negatives: How many for each used item, up to half of the unused ones.
    """

    name = "neglda"
    reads_low_ratings = True
    space: ClassVar = LDA.space | {"weight": (0.01, 10.0), "sampler": list(SAMPLERS)}

    weight: float = 1.0
    sampler: str = "similarity"
    similarity: str = "pearson"
    negatives: float = 3.0

    def __call__(self, data: Data, negatives: Data | None = None) -> None:
        """The two halves share no site, so `fit` takes them one at a time."""
        super().__call__(data)
        if negatives is not None:
            numpyro.handlers.scope(self.resolve(data).half(), "negative", "_")(negatives)

    def with_priors(self, **priors: Prior) -> WithPriors:
        raise InputError("neglda is two fits of LDA, so it has no variants. Change LDA's priors instead.")

    def half(self) -> LDA:
        return LDA(self.factors, self.alpha, self.eta)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("sampler", self.sampler, SAMPLERS)
        check_choice("similarity", self.similarity, SIMILARITIES)
        self._check(check_non_negative, "weight")
        self._check(check_positive, "negatives")


def _declare(data: Data, factors: Any, alpha: float, eta: float, infer: dict[str, bool]) -> None:
    lengths = (
        jnp.full(data.n_users, data.total / data.n_users) if data.counts is None else data.counts.user_totals
    )
    with numpyro.plate("topic", factors):
        topics = numpyro.sample("topics", dist.Dirichlet(jnp.full(data.n_items, eta)), infer=infer)
    with numpyro.plate("user", data.n_users):
        shares = numpyro.sample("user_topics", dist.Dirichlet(jnp.full(factors, alpha)), infer=infer)
        numpyro.sample("counts", multinomial_rows(shares, topics, lengths), obs=data.counts)


def multinomial_rows(shares: jax.Array, topics: jax.Array, lengths: jax.Array) -> PoissonFactorization:
    """Poisson counts whose rates add up to a row's length are its multinomial, times a constant."""
    return PoissonFactorization(shares * jnp.maximum(lengths, 1)[:, None], topics.T)
