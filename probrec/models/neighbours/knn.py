"""The k nearest neighbours, among items or among users."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_non_negative
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace, Trained
from probrec.models.neighbours.base import DirectModel
from probrec.models.neighbours.knn_engine import (
    FOR_LISTS,
    FOR_LISTS_BY_PROFILE,
    FOR_RATINGS,
    Neighbourhood,
    label_profiles,
    neighbour_weights,
)
from probrec.models.neighbours.results import item_knn_result
from probrec.models.neighbours.scorers import NeighbourScorer, weighted_sums
from probrec.models.neighbours.user_results import NearestUsersOfCounts, user_knn_result
from probrec.serving.results import ItemWeights
from probrec.serving.scorers import ProductScorer
from probrec.sparse.csr import as_ones
from probrec.sparse.similarity import SIMILARITIES

_OVERLAPS_PER_SECOND = 1e8


@dataclass(frozen=True)
class _KNN(DirectModel):
    """Both kinds compare rows: those of the users × items matrix, or those of its transpose."""

    by_user: ClassVar[bool]
    space: ClassVar[SearchSpace] = {"neighbours": (5, 500), "shrinkage": (0.1, 100.0)}

    neighbours: int | None = None
    similarity: str | None = None
    shrinkage: float | None = None
    using: str = "ratings"

    def _scorer(self, data: Interactions) -> ProductScorer | NeighbourScorer:
        """It predicts ratings too, if the values vary."""
        liked = as_ones(data.likings().matrix)
        profiles = self._profiles(data)
        weights = self._list_weights(data.matrix, liked, profiles)
        lists = weighted_sums(weights, liked, self.by_user)
        if not np.ptp(data.matrix.data):
            return lists
        return NeighbourScorer(
            lists, data.matrix, self.by_user, *self._settings_or(FOR_RATINGS), compared=profiles
        )

    def _list_weights(
        self, values: sp.csr_array, liked: sp.csr_array, profiles: sp.csr_array | None
    ) -> sp.csr_array:
        if profiles is not None:
            return neighbour_weights(profiles, self._settings_or(FOR_LISTS_BY_PROFILE))
        neighbourhood = self._settings_or(FOR_LISTS)
        # The cosine ignores the values, so a low rating must not count.
        compared = liked if neighbourhood.similarity == "cosine" else values
        return neighbour_weights(self._rows(compared), neighbourhood)

    def _profiles(self, data: Interactions) -> sp.csr_array | None:
        """The rows to compare, if they are not just the ratings."""
        if self.using == "ratings":
            return None
        labels = data.label_rows("item" if self.by_user else "user")
        if labels is None:
            raise InputError(
                f"using={self.using!r} needs item features for user-knn (features=, --features), "
                "and user attributes for item-knn (users=, --users)."
            )
        if not np.ptp(data.matrix.data):
            raise InputError(f"using={self.using!r} needs ratings that vary.")
        ratings = self._rows(data.matrix)
        profiles = label_profiles(ratings, labels)
        if self.using == "features":
            return profiles
        return sp.hstack([ratings, profiles], format="csr")

    def _rows(self, matrix: sp.csr_array) -> sp.csr_array:
        return matrix if self.by_user else matrix.T.tocsr()

    def _settings_or(self, defaults: Neighbourhood) -> Neighbourhood:
        return defaults.overridden_by(self.neighbours, self.similarity, self.shrinkage)

    @property
    def reads_low_ratings(self) -> bool:
        return True

    @property
    def labels_read(self) -> tuple[str, ...]:
        if self.using == "ratings":
            return ()
        return ("features",) if self.by_user else ("attributes",)

    def rough_seconds(self, data: Interactions) -> float:
        """Each column makes every pair of its rows overlap."""
        matrix = data.matrix
        column_lengths = np.bincount(matrix.indices) if self.by_user else np.diff(matrix.indptr)
        return float(np.square(column_lengths, dtype=float).sum() / _OVERLAPS_PER_SECOND)

    def __post_init__(self) -> None:
        check_choice("source of similarity", self.using, ("ratings", "features", "both"))
        self._check(check_count, "neighbours")
        self._check(check_non_negative, "shrinkage")
        check_choice("similarity", self.similarity or "cosine", SIMILARITIES)


@dataclass(frozen=True)
class ItemKNN(_KNN):
    """Lists the nearest neighbours of a user's items, and predicts ratings from their ratings of an item's.

    Args:
        neighbours, similarity, shrinkage: By default 100, cosine and 0 for lists; 40, pearson and 25 for
            ratings. A similarity over n shared users is shrunk by n / (n + shrinkage).
        using: Compare items by their "ratings", by their mean rating under each user attribute ("features"),
            or by "both". Users are compared by their mean rating of each item feature.
    """

    name = "item-knn"
    result_kind = ItemWeights
    by_user = False

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        return Trained(self, item_knn_result(self._scorer(data)))


@dataclass(frozen=True)
class UserKNN(_KNN):
    """Lists the items of a user's nearest neighbours, and predicts ratings from theirs."""

    name = "user-knn"
    result_kind = NearestUsersOfCounts
    by_user = True

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        for_lists = self._settings_or(FOR_LISTS)
        are_counts = data.feedback == "counts"
        return Trained(self, user_knn_result(self._scorer(data), for_lists, self.using, are_counts))
