"""The collaborative topic model for Poisson distributed ratings (Le, Cong, The, Linh and Than 2018)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.errors import check_count, check_flag, check_positive
from probrec.models.factors import Data, check_factors
from probrec.models.poisson import normal_items
from probrec.models.poisson.normal_items import POINT, NormalPrior
from probrec.models.poisson.text_prior import TextModel
from probrec.models.topics.lda import multinomial_rows
from probrec.text.item_text import ItemText

WORD_SMOOTHING = 0.01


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
    space: ClassVar = {"factors": (8, 256), "strength": (1.0, 1000.0), "user_shape": (0.01, 1.0)}

    factors: int | None = None
    strength: float | None = None
    alpha: float = 1.0
    ope_steps: int = 2
    warm_start: bool = True
    exact_topics: bool = False
    user_shape: float = 0.1
    mean_user_rate: float | None = None

    latent_sites = ("user_factors",)

    def __call__(self, data: Data) -> None:
        model, words = self.resolve(data), self.text_of(data).words
        assert words is not None
        with numpyro.plate("topic", model.factors):
            topics = numpyro.sample(
                "topics", dist.Dirichlet(jnp.full(words.shape[1], 1 + WORD_SMOOTHING)), infer=POINT
            )
        with (item_plate := numpyro.plate("item", data.n_items)):
            shares = numpyro.sample(
                "item_topics", dist.Dirichlet(jnp.full(model.factors, model.alpha)), infer=POINT
            )
            likelihood = multinomial_rows(shares, topics, words.user_totals)
            numpyro.sample("words", likelihood, obs=words, infer={"dropout": False})
        normal_items.declare(shares, NormalPrior.of(model, data), data, item_plate)

    def encode(self, data: Interactions) -> ItemText:
        return ItemText.learn(data, "counts")

    def resolve(self, data: Data) -> Self:
        return replace(self, **NormalPrior.of(self, data)._asdict())

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "strength", "alpha", "user_shape", "mean_user_rate")
        self._check(check_flag, "warm_start", "exact_topics")
        self._check(check_count, "ope_steps")
