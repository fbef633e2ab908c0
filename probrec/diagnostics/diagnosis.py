"""The diagnostics of one fit of a declared factorization. `Fit` has the same methods, and documents them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions, check_interactions
from probrec.data.value_summary import ValueSummary
from probrec.data.vocabulary import Vocabulary
from probrec.diagnostics.calibration import Calibration, calibrate
from probrec.diagnostics.checks import predictive_checks, rating_replicas, replicas
from probrec.diagnostics.factor_use import factor_use, signed_factor_use
from probrec.diagnostics.predictive import (
    Likelihood,
    Simulator,
    as_observed,
    factor_posterior,
    fitted_likelihood,
)
from probrec.distributions.base import Levels
from probrec.distributions.choices import SoftmaxFactorization
from probrec.distributions.families import Factorization
from probrec.distributions.gaussian import GaussianFactorization
from probrec.errors import InputError, check_count, check_positive, check_share
from probrec.evaluation.held_out import HeldOut
from probrec.models.base import Model
from probrec.serving.abilities import TakesLocalSteps
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Gamma

if TYPE_CHECKING:
    import xarray as xr

_DEFAULT_EXPORTED_ROWS = 20

Ids = Hashable | Iterable[Hashable]


class Diagnosis:
    """Without the model's code, there are no prior draws, and no counts from a custom likelihood."""

    def __init__(self, fitted: Fitted, model: Model | None) -> None:
        self.fitted = fitted
        self.result = factor_posterior(fitted, can_take_svi=isinstance(model, TakesLocalSteps))
        self._simulator = Simulator(model, fitted, self.result) if callable(model) else None

    def simulate(self, draws: int, seed: int) -> Iterator[sp.csr_array]:
        check_count("draws", draws)
        structure = self.result.structure
        if structure.is_observed_only:
            return rating_replicas(
                self.result.rates, self._likelihood(), self.observed, self._levels, draws, seed
            )
        if structure.likelihood == SoftmaxFactorization.kind:
            likelihood = partial(SoftmaxFactorization, total_count=self.observed.sum(axis=1))
            return replicas(self.result.rates, likelihood, draws, seed)
        return replicas(self.result.rates, self._likelihood(), draws, seed)

    def check(self, draws: int, seed: int) -> pd.DataFrame:
        return self.checks_of(self.simulate(draws, seed))

    def checks_of(self, copies: Iterable[sp.csr_array]) -> pd.DataFrame:
        return predictive_checks(self.observed, copies, self.result.structure.is_observed_only)

    def factor_use(self) -> pd.DataFrame:
        theta = self.result.rates.theta
        beta = self.result.rates.beta
        if (
            isinstance(theta, Gamma)
            and isinstance(beta, Gamma)
            and not self.result.structure.is_observed_only
        ):
            return factor_use(theta, beta, self.observed)
        return signed_factor_use(theta, beta)

    def calibration(self, test: Interactions, interval: float, seed: int) -> Calibration:
        check_interactions(test)
        check_positive("interval", interval)
        check_share("interval", interval)
        structure = self.result.structure
        if structure.is_observed_only or structure.likelihood == GaussianFactorization.kind:
            raise InputError(
                "Calibration is of the chance of use, which a Gaussian or a model of ratings lacks."
            )
        likelihood = self._likelihood()
        fitted = self.fitted
        test_rows = fitted.as_trained(test).likings().capped(fitted.training.bulk)
        test_counts = HeldOut.align(test_rows, fitted.users, fitted.items, fitted.evidence).values
        train_counts, test_counts = (
            as_observed(likelihood, self.result, x) for x in (self.observed, test_counts)
        )
        return calibrate(self.result, likelihood, train_counts, test_counts, interval, seed)

    def to_arviz(
        self, users: Ids | None, items: Ids | None, draws: int, seed: int, prior: bool
    ) -> xr.DataTree:
        from probrec.diagnostics.export import PosteriorSubset  # xarray is slow to import

        check_count("draws", draws)
        fitted = self.fitted
        rows = {
            "user": _chosen_rows(users, fitted.users, fitted.evidence),
            "item": _chosen_rows(items, fitted.items, fitted.evidence.T),
        }
        return PosteriorSubset(fitted, self.result, rows, self.observed, self._levels).to_datatree(
            self._simulator, draws, seed, prior
        )

    @cached_property
    def observed(self) -> sp.csr_array:
        """The values behind the scores: all the training values, or those of the last period."""
        n_periods = self.result.structure.n_periods
        if n_periods is None:
            return self.fitted.evidence
        return self.fitted.training_rows().side_data.periods(n_periods)[-1]

    @cached_property
    def _levels(self) -> Levels:
        is_rated = self.result.structure.is_observed_only
        return ValueSummary.of(self.fitted.evidence.data).levels if is_rated else None

    def _likelihood(self) -> Likelihood:
        structure = self.result.structure
        if structure.extra_rate is not None:
            raise InputError("An extra rate may hold the counts themselves, so it cannot be simulated.")
        likelihood = fitted_likelihood(self.result, self._simulator)
        if likelihood is None and structure.likelihood != Factorization.kind:
            raise InputError(f"The {structure.likelihood} likelihood gives single pairs no distribution.")
        if likelihood is None:
            raise InputError(
                "Only the model knows its own likelihood. Give it again: pr.load(path, model=...)."
            )
        return likelihood


def _chosen_rows(ids: Ids | None, vocabulary: Vocabulary, counts: sp.sparray) -> np.ndarray:
    """The rows of these ids, once each. By default, those with the largest counts."""
    if ids is None:
        most_active_first = np.argsort(-counts.sum(axis=1), kind="stable")
        return most_active_first[:_DEFAULT_EXPORTED_ROWS]
    rows = pd.unique(vocabulary.indices(ids))
    check_count(f"The number of {vocabulary.role}s", len(rows))
    return rows
