"""The result of BPR. Serving imports this module, so it loads no JAX."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from probrec.models.gaussian.preference_regression import ItemRegression, UserRegression
from probrec.models.gaussian.results import GaussianFactors, factor_scorer, outdated_rows, transposed
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Point, Posterior
from probrec.serving.scorers import FactorScorer, side_by_side

# Of a row's entries, for an update to solve the row again. An item's solution is the rougher one.
_MIN_USER_GROWTH = 0.03
_MIN_ITEM_GROWTH = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class PreferenceFactors(GaussianFactors):
    """Factors at the mode of BPR's likelihood. Given the other side, each row is a logistic regression."""

    kind = "preference-factors"

    precision: float  # of the factors' prior

    def fold_in(self, histories: Histories) -> Self:
        users = np.array([regression.solve(histories) for regression in self._user_regressions])
        scorer = replace(self.scorer, user_factors=side_by_side(users))
        return replace(self, scorer=scorer, posterior=self.posterior | {"user_factors": Point(users)})

    def update(self, change: Change) -> Self:
        """Solve the new rows, and again those that have changed enough."""
        values = change.merged
        n_known_users, n_known_items = self.scorer.shape
        by_item = transposed(change)
        users = outdated_rows(change, n_known_users, _MIN_USER_GROWTH)
        items = outdated_rows(by_item, n_known_items, _MIN_ITEM_GROWTH)
        users_of_items = by_item.merged[items]
        users_again = np.intersect1d(users, users_of_items.indices)  # once their items have factors

        all_users = self.posterior["user_factors"].padded(values.shape[0])
        all_items = self.posterior["item_factors"].padded(values.shape[1])
        for theta, beta in zip(all_users.mean, all_items.mean, strict=True):  # by chain
            theta[users] = UserRegression(beta, self.precision).solve(Histories.of(values[users]))
            if not len(items):
                continue
            beta[items] = ItemRegression(FactorScorer(theta, beta), values, self.precision).solve(
                users_of_items
            )
            theta[users_again] = UserRegression(beta, self.precision).solve(Histories.of(values[users_again]))
        posterior = {"user_factors": all_users, "item_factors": all_items}
        return replace(self, scorer=factor_scorer(posterior), posterior=posterior)

    @cached_property
    def _user_regressions(self) -> list[UserRegression]:
        """By chain."""
        return [UserRegression(items, self.precision) for items in self.posterior["item_factors"].mean]


def bpr_result(posterior: Posterior, regularization: float) -> PreferenceFactors:
    return PreferenceFactors(factor_scorer(posterior), float(regularization), posterior=posterior)
