"""The Gamma prior of one side's factors, and the update of its rate. This module imports no JAX."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probrec.serving.posterior import Gamma
from probrec.serving.records import Record
from probrec.sparse.csr import Array

DEFAULT_RATE_SHAPE = 3.0  # of HPF. PFEP has no other


@dataclass(frozen=True)
class GammaPrior(Record):
    """The prior of the users' factors, or of the items'.

    row_rate[n]   ~ Gamma(rate_shape, rate_shape / mean_rate)
    factors[n, k] ~ Gamma(shape, row_rate[n])
    """

    kind = "gamma-prior"

    shape: float
    mean_rate: float
    rate_shape: float | None = None  # with None, every row's rate is fixed at `mean_rate`


class RowRateUpdate(NamedTuple):
    """Given its factors, a row's rate is Gamma(shape, prior_rate + the sum of their means)."""

    shape: float  # that of the rate's prior, plus the prior shapes of the row's factors
    prior_rate: float

    def mean(self, row_totals: Array) -> Array:
        return self.shape / self._rate(row_totals)

    def posterior(self, row_totals: np.ndarray) -> Gamma:
        shape = np.full(row_totals.shape, self.shape, row_totals.dtype)
        return Gamma(shape, self._rate(row_totals))

    def _rate(self, row_totals: Array) -> Array:
        return self.prior_rate + row_totals
