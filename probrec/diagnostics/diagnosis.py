"""The diagnostics of one fit of counts. `Fit` has the same methods, and documents them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions, check_interactions
from probrec.data.vocabulary import Vocabulary
from probrec.diagnostics.calibration import Calibration, calibrate
from probrec.diagnostics.checks import predictive_checks, replicas
from probrec.diagnostics.factor_use import factor_use
from probrec.diagnostics.predictive import (
    Likelihood,
    Simulator,
    factor_posterior,
    fitted_likelihood,
    is_binary,
)
from probrec.errors import InputError, check_count, check_positive, check_share
from probrec.evaluation.held_out import HeldOut
from probrec.models.base import Model
from probrec.serving.fitted import Fitted
from probrec.serving.posterior import Gamma, marginal

if TYPE_CHECKING:
    import xarray as xr

_DEFAULT_EXPORTED_ROWS = 20

Ids = Hashable | Iterable[Hashable]


class Diagnosis:
    """Without the model's code, there are no prior draws, and no counts from a custom likelihood."""

    def __init__(self, fitted: Fitted, model: Model | None) -> None:
        self.fitted = fitted
        self.result = factor_posterior(fitted)
        self._simulator = Simulator(model, fitted, self.result) if callable(model) else None

    def simulate(self, draws: int, seed: int) -> Iterator[sp.csr_array]:
        check_count("draws", draws)
        return replicas(self.result.rates, self._likelihood(), draws, seed)

    def check(self, draws: int, seed: int) -> pd.DataFrame:
        return predictive_checks(self.fitted.evidence, self.simulate(draws, seed))

    def factor_use(self) -> pd.DataFrame:
        theta = marginal(self.result.posterior, self.result.structure.user_factors, Gamma)
        beta = marginal(self.result.posterior, self.result.structure.item_factors, Gamma)
        return factor_use(theta, beta, self.fitted.evidence)

    def calibration(self, test: Interactions, interval: float, seed: int) -> Calibration:
        check_interactions(test)
        check_positive("interval", interval)
        check_share("interval", interval)
        fitted = self.fitted
        train_counts = fitted.evidence
        test_rows = fitted.as_trained(test).likings().capped(fitted.training.bulk)
        test_counts = HeldOut.align(test_rows, fitted.users, fitted.items, train_counts).values
        if is_binary(self.result.structure):
            train_counts = train_counts.sign()
            test_counts = test_counts.sign()
        return calibrate(self.result.rates, self._likelihood(), train_counts, test_counts, interval, seed)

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
        return PosteriorSubset(fitted, self.result, rows).to_datatree(self._simulator, draws, seed, prior)

    def _likelihood(self) -> Likelihood:
        likelihood = fitted_likelihood(self.result, self._simulator)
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
