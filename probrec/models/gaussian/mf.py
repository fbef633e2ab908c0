"""Gaussian matrix factorization of ratings."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import check_count, check_flag, check_positive
from probrec.models.base import Model
from probrec.models.factors import check_factors
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import with_data


class Scale(NamedTuple):
    """Of the training ratings. The model sees (rating − mean) / spread, so its priors suit any scale."""

    mean: float
    spread: float

    @classmethod
    def of(cls, ratings: np.ndarray, centred: bool) -> "Scale":
        return cls(float(ratings.mean(dtype=float)) * centred, float(ratings.std(dtype=float)) or 1.0)

    def row(self, ratings: np.ndarray) -> np.ndarray:
        """As the site "ratings.scale" has it, followed by the ratings' range."""
        return np.array([[*self, ratings.min(), ratings.max()]], np.float32)

    def standard(self, ratings: np.ndarray) -> np.ndarray:
        """None is 0, which in a tile is padding."""
        standard = (ratings - np.float32(self.mean)) / np.float32(self.spread)
        return np.where(standard == 0, np.float32(1e-20), standard)


def standard_ratings(matrix: sp.csr_array, centred: bool) -> tuple[SparseCounts, Scale]:
    scale = Scale.of(matrix.data, centred)
    return SparseCounts.from_scipy(with_data(matrix, scale.standard(matrix.data))), scale


@dataclass(frozen=True)
class MF(Model):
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
    predicts_ratings = True
    space: ClassVar = {"factors": (4, 48)}

    factors: int = 16
    bayesian: bool = True
    biases: bool = True
    regularization: float = 13.0
    bias_regularization: float = 5.0

    def __call__(self, data: Interactions) -> None:
        pairs, scale = data.matrix.tocoo(), Scale.of(data.matrix.data, self.biases)
        means: Any = 0.0
        if self.factors:
            theta = self._rows("user", "factors", data.n_users, self.regularization, self.factors)
            beta = self._rows("item", "factors", data.n_items, self.regularization, self.factors)
            means += (theta[pairs.row] * beta[pairs.col]).sum(1)
        if self.biases:
            means += self._rows("user", "bias", data.n_users, self.bias_regularization, 1)[pairs.row, 0]
            means += self._rows("item", "bias", data.n_items, self.bias_regularization, 1)[pairs.col, 0]
        precision = numpyro.sample("noise_precision", dist.Gamma(1.0, 1.0)) if self.bayesian else 1.0
        with numpyro.plate("pair", pairs.nnz):
            numpyro.sample(
                "ratings", dist.Normal(means, precision**-0.5), obs=(pairs.data - scale.mean) / scale.spread
            )

    def _rows(self, side: str, kind: str, size: int, precision: Any, width: int) -> jax.Array:
        site, centre = f"{side}_{kind}", np.zeros(width)
        if self.bayesian:
            centre = numpyro.sample(f"{site}_centre", dist.Normal(centre, 1.0).to_event(1))
            precision = numpyro.sample(f"{site}_precision", dist.Gamma(np.ones(width), 1.0).to_event(1))
        with numpyro.plate(side, size):
            return numpyro.sample(site, dist.Normal(centre, precision**-0.5).to_event(1))

    def __post_init__(self) -> None:
        check_count("factors", self.factors, least=0 if self.biases else 1)
        check_factors(self.factors or None)
        self._check(check_flag, "bayesian", "biases")
        self._check(check_positive, "regularization", "bias_regularization")


@dataclass(frozen=True)
class Bias(Model):
    """The baseline for ratings: the mean, and a bias for each user and item. MF with no factors."""

    name = "bias"
    predicts_ratings = True
    space: ClassVar = {"regularization": (0.3, 50.0)}

    regularization: float = 5.0

    def __call__(self, data: Interactions) -> None:
        self.as_mf()(data)

    def as_mf(self) -> MF:
        return MF(0, bayesian=False, bias_regularization=self.regularization)

    def __post_init__(self) -> None:
        self._check(check_positive, "regularization")
