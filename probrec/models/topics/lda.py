"""LDA and pLSA, with a user as a document and an item as a word."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.errors import check_positive
from probrec.models.base import EngineSpec, SearchSpace
from probrec.models.declared.base import DeclaredModel
from probrec.models.declared.variants import Prior, WithPriors
from probrec.models.factors import Data, check_factors, default_factors
from probrec.models.topics.lda_engine import LDAAscent, PLSAAscent
from probrec.models.topics.multinomial import multinomial_rows
from probrec.models.topics.results import DirichletTopics, PointTopics
from probrec.serving.posterior import Posterior, Structure
from probrec.serving.results import FactorPosterior, Result, mean_scorer


def topic_model(data: Data, n_topics: int, alpha: float, eta: float, is_point: bool = False) -> None:
    """The declaration that LDA, pLSA and each half of negLDA share."""
    infer = {"point": True} if is_point else {}
    with numpyro.plate("topic", n_topics):
        topics = numpyro.sample("topics", dist.Dirichlet(jnp.full(data.n_items, eta)), infer=infer)
    with numpyro.plate("user", data.n_users):
        shares = numpyro.sample("user_topics", dist.Dirichlet(jnp.full(n_topics, alpha)), infer=infer)
        numpyro.sample("counts", multinomial_rows(shares, topics, _lengths(data)), obs=data.counts)


@dataclass(frozen=True)
class TopicModel(DeclaredModel):
    """A model whose factors are topics."""

    factors: int | None = None

    def n_topics(self, data: Data) -> int:
        return self.factors or default_factors(data)

    def resolve(self, data: Data) -> Self:
        return replace(self, factors=self.n_topics(data))

    def __post_init__(self) -> None:
        check_factors(self.factors)


@dataclass(frozen=True)
class LDA(TopicModel):
    """Latent Dirichlet allocation (Blei, Ng and Jordan 2003): each user is a mixture of topics of items.

    topics[k]      ~ Dirichlet(eta)
    user_topics[u] ~ Dirichlet(alpha)
    counts[u]      ~ Multinomial(user_topics[u] @ topics)
    """

    name = "lda"
    result_kind: ClassVar[type[Result]] = DirichletTopics
    space: ClassVar[SearchSpace] = {"factors": (8, 256), "alpha": (0.01, 1.0), "eta": (0.01, 1.0)}

    alpha: float = 0.1
    eta: float = 0.1

    def __call__(self, data: Data) -> None:
        topic_model(data, self.n_topics(data), self.alpha, self.eta)

    @property
    def latent_sites(self) -> tuple[str, ...]:
        return "topics", "user_topics"

    def with_priors(self, **priors: Prior) -> WithPriors:
        return WithPriors(self, priors)

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"cavi": self.cavi, **super().engines}

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> LDAAscent:
        return LDAAscent(data, self.n_topics(data), self.alpha, self.eta, dropout)

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        if not is_conjugate:
            return super().result(posterior, structure, is_conjugate)
        scorer = mean_scorer(posterior, structure)
        return DirichletTopics(scorer, structure, float(self.alpha), float(self.eta), posterior=posterior)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(check_positive, "alpha", "eta")


@dataclass(frozen=True)
class PLSA(TopicModel):
    """Probabilistic latent semantic analysis (Hofmann 1999): LDA with flat priors and point estimates."""

    name = "plsa"
    result_kind = PointTopics
    has_point_estimates = True
    space: ClassVar = {"factors": (4, 128)}

    def __call__(self, data: Data) -> None:
        topic_model(data, self.n_topics(data), alpha=1.0, eta=1.0, is_point=True)

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"cavi": self.cavi, **super().engines}

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> PLSAAscent:
        return PLSAAscent(data, self.n_topics(data), dropout)

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        if not is_conjugate:
            return super().result(posterior, structure, is_conjugate)
        return PointTopics(mean_scorer(posterior, structure), structure, posterior=posterior)


def _lengths(data: Data) -> jax.Array:
    """Each user's total count or, where the counts are to be simulated, the mean user's."""
    if data.counts is None:
        return jnp.full(data.n_users, data.total / data.n_users)
    return data.counts.user_totals
