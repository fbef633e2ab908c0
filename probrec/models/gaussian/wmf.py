"""Weighted matrix factorization (Hu, Koren and Volinsky 2008)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpyro

from probrec.data.interactions import Interactions
from probrec.distributions.gaussian import GaussianFactorization
from probrec.errors import check_count, check_non_negative, check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, SearchSpace, Trained
from probrec.models.engines import iterate
from probrec.models.factors import Data, check_factors, check_room, default_factors
from probrec.models.gaussian.base import GaussianModel, hand_written, normal_factors
from probrec.models.gaussian.results import RidgeFactors, wmf_result
from probrec.models.gaussian.wmf_engine import WMFAscent, WMFSettings

_MAX_DEFAULT_PRECISION = 30.0
_SHARPNESS = 4  # with less, the posterior's variances shrink its means, and it ranks 3% worse than the mode
_WEIGHT_OF_USES = 0.05  # as a share of the weight of all the pairs


@dataclass(frozen=True)
class WMF(GaussianModel):
    """Weighted matrix factorization, often called ALS: fast and strong on implicit feedback.

        user_factors[u, k], item_factors[i, k] ~ Normal(0, precision × regularization)
        used[u, i] ~ Normal(user_factors[u] · item_factors[i], precision × (1 + confidence × counts[u, i]))

    Each Normal is given by its precision.

    Args:
        regularization: By default 30, and less on data so small that this would leave every factor at 0.
        confidence: By default such that the non-zeros gain 5% of the weight of all pairs.
        solver_steps: Of conjugate gradient, for each side in each sweep.
        precision: It leaves the mode where it is, and sets the posterior's width. By default four times
            that of the errors if every score were 0.
    """

    name = "wmf"
    result_kind = RidgeFactors
    space: ClassVar[SearchSpace] = {
        "factors": (16, 256),
        "regularization": (3.0, 200.0),
        "confidence": (0.1, 200.0),
    }

    factors: int | None = None
    regularization: float | None = None
    confidence: float | None = None
    solver_steps: int = 2
    precision: float | None = None

    def __call__(self, data: Data) -> None:
        settings = self.settings_for(data)
        prior_precision = settings.precision * settings.regularization
        with numpyro.plate("item", data.n_items):
            beta = normal_factors("item_factors", settings.factors, prior_precision)
        with numpyro.plate("user", data.n_users):
            theta = normal_factors("user_factors", settings.factors, prior_precision)
            likelihood = GaussianFactorization(theta, beta, settings.precision, settings.confidence)
            numpyro.sample("counts", likelihood, obs=data.counts)

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"als": hand_written(self._train_by_als, shards=True), **super().engines}

    def _train_by_als(self, data: Interactions, options: FitOptions) -> Trained:
        settings = self.settings_for(data)
        check_room(self.name, settings.factors, options.chains or 1, data)
        result_of = partial(
            wmf_result, regularization=settings.regularization, confidence=settings.confidence
        )
        return iterate(self.resolve(data), WMFAscent(settings, data), data, options, result_of)

    def resolve(self, data: Data) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return replace(self, **self.settings_for(data)._asdict())

    def settings_for(self, data: Data) -> WMFSettings:
        confidence = self.confidence
        if confidence is None:
            confidence = _WEIGHT_OF_USES * data.n_users * data.n_items / data.total
        weight_of_uses = data.n_pairs + confidence * data.total
        weight_per_row = weight_of_uses / (data.n_users * data.n_items) ** 0.5
        return WMFSettings(
            factors=self.factors or default_factors(data),
            regularization=self.regularization or min(_MAX_DEFAULT_PRECISION, weight_per_row / 4),
            confidence=confidence,
            solver_steps=self.solver_steps,
            precision=self.precision or _SHARPNESS * data.n_users * data.n_items / weight_of_uses,
        )

    def __post_init__(self) -> None:
        check_factors(self.factors)
        self._check(check_positive, "regularization", "precision")
        self._check(check_count, "solver_steps")
        self._check(check_non_negative, "confidence")
