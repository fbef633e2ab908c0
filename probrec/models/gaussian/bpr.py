"""Bayesian personalised ranking (Rendle, Freudenthaler, Gantner and Schmidt-Thieme 2009)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpyro

from probrec.data.interactions import Interactions
from probrec.distributions.choices import PreferenceFactorization
from probrec.errors import check_count, check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, SearchSpace, Trained
from probrec.models.engines import iterate
from probrec.models.factors import Data, check_factors, check_room, default_factors, typical_length
from probrec.models.gaussian.base import GaussianModel, hand_written, normal_factors
from probrec.models.gaussian.bpr_results import PreferenceFactors, bpr_result


@dataclass(frozen=True)
class BPR(GaussianModel):
    """Bayesian personalised ranking: a user prefers each item that they used to one that they did not.

        user_factors[u, k], item_factors[i, k] ~ Normal(0, precision regularization)
        u prefers i to j ~ Bernoulli(logit user_factors[u] · (item_factors[i] − item_factors[j]))

    Each used item i is one observation, averaged over the unused items j.

    Args:
        regularization: By default the geometric mean of the pairs a user and an item, over 25.
        negatives: How many j are drawn for a user at each step. By default a quarter of the mean user's
            items, from 4 to 16.
    """

    name = "bpr"
    result_kind = PreferenceFactors
    space: ClassVar[SearchSpace] = {"factors": (16, 128), "regularization": (0.1, 10.0)}

    factors: int | None = None
    regularization: float | None = None
    negatives: int | None = None

    def __call__(self, data: Data) -> None:
        """The model draws its own negatives, so run it under a seed, as SVI does."""
        settings = self.settings_for(data)
        negatives = data.unused.draw(numpyro.prng_key(), settings.negatives)
        with numpyro.plate("item", data.n_items):
            beta = normal_factors("item_factors", settings.factors, settings.regularization)
        with numpyro.plate("user", data.n_users):
            theta = normal_factors("user_factors", settings.factors, settings.regularization)
            numpyro.sample("preferences", PreferenceFactorization(theta, beta, negatives), obs=data.counts)

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {
            "adam": hand_written(self._train_by_adam),
            "svi": replace(super().engines["svi"], shards=False),
        }

    def _train_by_adam(self, data: Interactions, options: FitOptions) -> Trained:
        from probrec.models.gaussian.bpr_engine import BPRAscent  # optax is slow to import

        settings = self.settings_for(data)
        check_room(self.name, settings.factors, options.chains or 1, data)
        engine = BPRAscent(data, settings.factors, settings.regularization, settings.negatives)
        result_of = partial(bpr_result, regularization=settings.regularization)
        return iterate(self.resolve(data), engine, data, options, result_of)

    def resolve(self, data: Data) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return replace(self, **self.settings_for(data)._asdict())

    def settings_for(self, data: Data) -> "BPRSettings":
        return BPRSettings(
            factors=self.factors or default_factors(data),
            regularization=self.regularization or typical_length(data) / 25,
            negatives=self.negatives or _default_negatives(data),
        )

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "regularization")
        self._check(check_count, "negatives")


class BPRSettings(NamedTuple):
    factors: int
    regularization: float
    negatives: int


def _default_negatives(data: Data) -> int:
    quarter_of_items = int(data.n_pairs) // (4 * data.n_users)
    multiple_of_four = quarter_of_items // 4 * 4
    return min(max(multiple_of_four, 4), 16)
