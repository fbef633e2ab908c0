"""Gaussian matrix factorization of ratings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.distributions.gaussian import GaussianFactorization
from probrec.errors import check_count, check_flag, check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, Model, SearchSpace, Trained
from probrec.models.engines import iterate
from probrec.models.factors import Data, check_factors, check_room
from probrec.models.gaussian.base import GaussianModel, hand_written
from probrec.models.gaussian.mf_engine import MFAscent, MFSampler, MFSettings
from probrec.models.gaussian.results import RatingFactors, SampledRatingFactors, mf_result


@dataclass(frozen=True)
class MF(GaussianModel):
    """Matrix factorization that predicts ratings, with predictive intervals. It models rated pairs alone.

        factors and biases of a side, in column k ~ Normal(centre[k], precision[k])
        mean[u, i] = user_factors[u] · item_factors[i] + user_bias[u] + item_bias[i]
        standardised rating[u, i] ~ Normal(mean[u, i], noise_precision)

    Args:
        bayesian: Sample, with centres ~ Normal(0, 1) and all precisions ~ Gamma(1, 1). If false, find the
            mode under centres of 0, a noise precision of 1, and the precisions below: "SVD" or biased MF.
        biases: False leaves out the biases and the mean rating. At the mode, that is PMF.
    """

    name = "mf"
    result_kind = SampledRatingFactors
    space: ClassVar[SearchSpace] = {"factors": (4, 48)}

    factors: int = 16
    bayesian: bool = True
    biases: bool = True
    regularization: float = 13.0
    bias_regularization: float = 5.0

    def __call__(self, data: Data) -> None:
        """The ratings' mean and spread are in the items' vectors, so the scores are ratings."""
        spread = data.value_summary.spread
        user_plate = numpyro.plate("user", data.n_users)
        item_plate = numpyro.plate("item", data.n_items)
        user_columns = []
        item_columns = []
        if self.factors:
            user_columns.append(self._rows("user_factors", user_plate, self.factors, self.regularization))
            item_columns.append(
                spread * self._rows("item_factors", item_plate, self.factors, self.regularization)
            )
        if self.biases:
            user_bias = self._rows("user_bias", user_plate, 1, self.bias_regularization)
            item_bias = self._rows("item_bias", item_plate, 1, self.bias_regularization)
            user_columns += [spread * user_bias, jnp.ones_like(user_bias)]
            item_columns += [jnp.ones_like(item_bias), spread * item_bias + data.value_summary.mean]

        precision = numpyro.sample("noise_precision", dist.Gamma(1.0, 1.0)) if self.bayesian else 1.0
        users = jnp.concatenate(user_columns, axis=1)
        items = jnp.concatenate(item_columns, axis=1)
        with user_plate:
            numpyro.sample(
                "ratings", GaussianFactorization(users, items, precision / spread**2), obs=data.counts
            )

    def _rows(self, site: str, plate: numpyro.plate, width: int, precision: float) -> jax.Array:
        """Declare a side's factors or biases. A Bayesian model learns the precision, and the centre too."""
        centre = np.zeros(width)
        if self.bayesian:
            centre = numpyro.sample(f"{site}_centre", dist.Normal(centre, 1.0).to_event(1))
            precision = numpyro.sample(f"{site}_precision", dist.Gamma(np.ones(width), 1.0).to_event(1))
        with plate:
            return numpyro.sample(site, dist.Normal(centre, precision**-0.5).to_event(1))

    @property
    def latent_sites(self) -> tuple[str, ...]:
        kinds = [kind for kind, is_there in (("factors", self.factors), ("bias", self.biases)) if is_there]
        rows = [f"{side}_{kind}" for kind in kinds for side in ("user", "item")]
        if not self.bayesian:
            return tuple(rows)
        return (
            *rows,
            *(f"{site}_{part}" for site in rows for part in ("centre", "precision")),
            "noise_precision",
        )

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        method = "gibbs" if self.bayesian else "als"
        return {method: hand_written(partial(_train, self, self)), **super().engines}

    @property
    def predicts_ratings(self) -> bool:
        return True

    def __post_init__(self) -> None:
        check_count("factors", self.factors, least=0 if self.biases else 1)
        check_factors(self.factors or None)
        self._check(check_flag, "bayesian", "biases")
        self._check(check_positive, "regularization", "bias_regularization")


@dataclass(frozen=True)
class Bias(GaussianModel):
    """The baseline for ratings: the mean, and a bias for each user and item. MF with no factors."""

    name = "bias"
    result_kind = RatingFactors
    space: ClassVar[SearchSpace] = {"regularization": (0.3, 50.0)}

    regularization: float = 5.0

    def __call__(self, data: Data) -> None:
        self.as_mf()(data)

    @property
    def latent_sites(self) -> tuple[str, ...]:
        return self.as_mf().latent_sites

    def as_mf(self) -> MF:
        return MF(0, bayesian=False, bias_regularization=self.regularization)

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"als": hand_written(partial(_train, self, self.as_mf())), **super().engines}

    @property
    def predicts_ratings(self) -> bool:
        return True

    def __post_init__(self) -> None:
        self._check(check_positive, "regularization")


def _train(model: Model, mf: MF, data: Interactions, options: FitOptions) -> Trained:
    """Fit a model whose declaration is that of `mf`."""
    check_room(model.name, mf.factors, options.chains or 1, data)
    settings = MFSettings(mf.factors, mf.biases, mf.regularization, mf.bias_regularization)
    result_of = partial(
        mf_result, regularization=mf.regularization, bias_regularization=mf.bias_regularization
    )
    if mf.bayesian:
        return iterate(model, MFSampler(settings, data), data, options, result_of)
    return iterate(model, MFAscent(settings, data), data, options, result_of)
