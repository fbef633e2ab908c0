"""Models that score by other items or other users. They have no generative story, and need no iteration."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from probrec.errors import check_choice, check_count, check_non_negative, check_positive
from probrec.models.base import Model
from probrec.models.factors import Data, typical_length
from probrec.sparse.similarity import SIMILARITIES


@dataclass(frozen=True)
class EASE(Model):
    """A ridge regression of each item on all the others (Steck 2019). Strong, but needs dense memory.

    Args:
        regularization: By default 4 × the geometric mean of the pairs a user and an item.
    """

    name = "ease"
    is_iterative = False
    space: ClassVar = {"regularization": (3.0, 5000.0)}

    regularization: float | None = None

    def resolve(self, data: Data) -> Self:
        return replace(self, regularization=self.regularization or 4 * typical_length(data))

    def __post_init__(self) -> None:
        self._check(check_positive, "regularization")


@dataclass(frozen=True)
class _KNN(Model):
    is_iterative = False
    reads_low_ratings = True
    labels_compared: ClassVar[str]
    space: ClassVar = {"neighbours": (5, 500), "shrinkage": (0.1, 100.0)}

    neighbours: int | None = None
    similarity: str | None = None
    shrinkage: float | None = None
    using: str = "ratings"

    @property
    def labels_read(self) -> tuple[str, ...]:
        return () if self.using == "ratings" else (self.labels_compared,)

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
    labels_compared = "attributes"


@dataclass(frozen=True)
class UserKNN(_KNN):
    """Lists the items of a user's nearest neighbours, and predicts ratings from theirs."""

    name = "user-knn"
    labels_compared = "features"
