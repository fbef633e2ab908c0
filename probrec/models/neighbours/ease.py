"""Embarrassingly shallow autoencoder (Steck 2019)."""

from dataclasses import dataclass, replace
from typing import ClassVar

from probrec.data.interactions import Interactions
from probrec.errors import check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace, Trained
from probrec.models.factors import typical_length
from probrec.models.neighbours.base import DirectModel
from probrec.models.neighbours.ease_engine import ease_scorer
from probrec.models.neighbours.results import ease_result
from probrec.serving.results import ItemWeights
from probrec.sparse.csr import as_ones

_OPERATIONS_PER_SECOND = 5e10


@dataclass(frozen=True)
class EASE(DirectModel):
    """A ridge regression of each item on all the others (Steck 2019). Strong, but needs dense memory.

    Args:
        regularization: By default 4 × the geometric mean of the pairs a user and an item.
    """

    name = "ease"
    result_kind = ItemWeights
    space: ClassVar[SearchSpace] = {"regularization": (3.0, 5000.0)}

    regularization: float | None = None

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        regularization = self.regularization or 4 * typical_length(data)
        scorer = ease_scorer(as_ones(data.matrix), regularization)
        return Trained(replace(self, regularization=regularization), ease_result(scorer, regularization))

    def rough_seconds(self, data: Interactions) -> float:
        return min(data.n_users, data.n_items) ** 3 / _OPERATIONS_PER_SECOND

    def __post_init__(self) -> None:
        self._check(check_positive, "regularization")
