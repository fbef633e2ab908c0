"""The collaborative topic model for Poisson distributed ratings (Le, Cong, The, Linh and Than 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.data.model_data import TextData
from probrec.errors import check_count, check_flag, check_positive
from probrec.inference.updates.gamma_prior import GammaPrior
from probrec.models.base import EngineSpec
from probrec.models.factors import Data, check_factors
from probrec.models.poisson import normal_items
from probrec.models.poisson.normal_items import POINT, NormalPrior
from probrec.models.poisson.results import GammaFactors
from probrec.models.poisson.text_prior import KnownItems, TextModel
from probrec.models.topics.ctmp_engine import CTMPAscent, TopicSettings
from probrec.models.topics.multinomial import multinomial_rows
from probrec.models.topics.results import CTMP_WORDS
from probrec.models.topics.word_topics import WORD_SMOOTHING, infer_shares
from probrec.serving.posterior import Point, Posterior, Structure, join_chains
from probrec.serving.results import FactorPosterior, WordSite
from probrec.sparse.counts import SparseCounts
from probrec.text.item_text import ItemText


@dataclass(frozen=True)
class CTMP(TextModel):
    """Poisson factorization whose factors are the topics of the items' text. For long text.

        topics[k]          ~ Dirichlet(1.01)
        item_topics[i]     ~ Dirichlet(alpha)
        words[i]           ~ Multinomial(item_topics[i] @ topics)
        item_factors[i, k] ~ Normal(item_topics[i, k], variance 1 / strength), positive
        user_factors[u, k] ~ Gamma(user_shape, mean_user_rate)
        counts[u, i]       ~ Poisson(user_factors[u] · item_factors[i])

    All but the user factors are point estimates.

    Args:
        strength: By default 2 × the mean count an item.
        ope_steps: Steps a sweep for `item_topics`.
        warm_start: Whether those carry on from the last sweep's step size, or begin again as in the paper.
        exact_topics: The EM step for `topics`, and not the paper's, which is smoother and ranks better.
    """

    name = "ctmp"
    result_kind = GammaFactors
    space: ClassVar = {"factors": (8, 256), "strength": (1.0, 1000.0), "user_shape": (0.01, 1.0)}

    factors: int | None = None
    strength: float | None = None
    alpha: float = 1.0
    ope_steps: int = 2
    warm_start: bool = True
    exact_topics: bool = False
    user_shape: float = 0.1
    mean_user_rate: float | None = None

    def __call__(self, data: Data) -> None:
        prior = NormalPrior.of(self, data)
        words = _word_counts(self.text_of(data))  # items × words
        with numpyro.plate("topic", prior.factors):
            topic_prior = dist.Dirichlet(jnp.full(words.shape[1], 1 + WORD_SMOOTHING))
            topics = numpyro.sample("topics", topic_prior, infer=POINT)
        item_plate = numpyro.plate("item", data.n_items)
        with item_plate:
            share_prior = dist.Dirichlet(jnp.full(prior.factors, self.alpha))
            shares = numpyro.sample("item_topics", share_prior, infer=POINT)
            likelihood = multinomial_rows(shares, topics, words.user_totals)
            numpyro.sample("words", likelihood, obs=words, infer={"dropout": False})
        normal_items.declare(shares, prior, data, item_plate)

    @property
    def latent_sites(self) -> tuple[str, ...]:
        return ("user_factors",)

    # Its text

    def encode(self, data: Interactions) -> ItemText:
        return ItemText.learn(data, "counts")

    def new_item_sites(self, posterior: Posterior, known: KnownItems, new: ItemText) -> Posterior:
        """With no counts to move them, an item's factors are its text's shares of the topics."""
        words = _word_counts(new.on_device())
        chains: list[Posterior] = []
        for topics in posterior["topics"].mean:
            shares = np.asarray(infer_shares(words, topics.T))
            chains.append({"item_topics": Point(shares[None]), "item_factors": normal_items.as_point(shares)})
        return join_chains(chains)

    def word_site(self, posterior: Posterior) -> WordSite:
        return CTMP_WORDS

    # Its engines

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"cavi": self.cavi, **super().engines}

    def coordinate_ascent(self, data: Interactions, dropout: float = 0.0) -> CTMPAscent:
        words = _word_counts(self.text_of(data))
        topic_settings = TopicSettings(float(self.alpha), self.ope_steps, self.warm_start, self.exact_topics)
        return CTMPAscent(data, words, NormalPrior.of(self, data), topic_settings, dropout)

    def result(self, posterior: Posterior, structure: Structure, is_conjugate: bool) -> FactorPosterior:
        if not is_conjugate:
            return super().result(posterior, structure, is_conjugate)
        assert self.mean_user_rate is not None
        user_prior = GammaPrior(float(self.user_shape), float(self.mean_user_rate))
        return GammaFactors.of(posterior, structure, user_prior, item_prior=None, words=CTMP_WORDS)

    # Its settings

    def resolve(self, data: Data) -> Self:
        return replace(self, **NormalPrior.of(self, data)._asdict())

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "strength", "alpha", "user_shape", "mean_user_rate")
        self._check(check_flag, "warm_start", "exact_topics")
        self._check(check_count, "ope_steps")


def _word_counts(text: TextData) -> SparseCounts:
    assert text.words is not None
    return text.words
