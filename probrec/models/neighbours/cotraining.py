"""Co-training of a user view and an item view (Đỗ Thị Liên's thesis)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from probrec.errors import check_choice, check_count, check_non_negative, check_positive, check_share
from probrec.models.base import Model
from probrec.models.factors import Data
from probrec.models.neighbours.rules import RULES

_USUAL: dict[str, tuple[Any, Any]] = {  # under each of the rules
    "rounds": (2, 10),
    "overlap": (1, 4),
    "threshold": (0.0, 0.6),
    "shrinkage": (200.0, 0.0),
    "damping": (0.5, 0.0),
    "support": (0.1, 0.0),
    "label_weight": (0.05, 1.0),
    "feature_weight": (0.5, 1.0),
}


@dataclass(frozen=True)
class CoTrain(Model):
    """Predicts ratings as a user view and an item view take turns to label the empty cells.

    Args:
        order: "user-item" or "item-user".
        rule: "tuned" works on what the bias model leaves unexplained. "thesis" works on the ratings, and its
            item view is not centred. The rule also sets the defaults below.
        rounds: The most. A round that adds no label is the last.
        overlap, threshold: A neighbour shares at least so many ratings, and correlates by more than this.
        shrinkage: A correlation over n ratings is multiplied by n / (n + shrinkage).
        damping: Added to the sum of the neighbours' weights, which pulls a thin prediction to the centre.
        support: A cell is labelled only if that sum is above this.
        label_weight: Of an added label, where a known rating has 1.
    """

    name = "cotrain"
    is_iterative = False
    predicts_ratings = True
    space: ClassVar = {
        "shrinkage": (3.0, 300.0),
        "damping": (0.03, 10.0),
        "order": ["user-item", "item-user"],
    }

    order: str = "user-item"
    rule: str = "tuned"
    rounds: int | None = None
    overlap: int | None = None
    threshold: float | None = None
    shrinkage: float | None = None
    damping: float | None = None
    support: float | None = None
    label_weight: float | None = None

    def resolve(self, data: Data) -> Self:
        return replace(
            self,
            **{
                name: x[RULES.index(self.rule)]
                for name, x in _USUAL.items()
                if getattr(self, name, 0) is None
            },
        )

    def __post_init__(self) -> None:
        check_choice("order", self.order, ("user-item", "item-user"))
        check_choice("rule", self.rule, RULES)
        self._check(check_count, "rounds", "overlap")
        self._check(check_share, "threshold")
        self._check(check_non_negative, "shrinkage", "damping", "support")
        self._check(check_positive, "label_weight")


@dataclass(frozen=True)
class CoTrainHybrid(CoTrain):
    """Co-training whose views also compare users by item features, and items by user attributes.

    Args:
        feature_overlap: A neighbour shares at least so many entries of the profile.
        profile_count: θ. A profile's entry is a sum of n values over n + θ or, by the thesis, max(n, θ).
        feature_weight: Of a profile's entry, where a known rating has 1.
    """

    name = "cotrain-hybrid"

    feature_overlap: int = 1
    profile_count: float = 1.0
    feature_weight: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("feature_overlap", self.feature_overlap, least=0)
        self._check(check_positive, "profile_count", "feature_weight")

    @property
    def labels_read(self) -> tuple[str, ...]:
        return "features", "attributes"
