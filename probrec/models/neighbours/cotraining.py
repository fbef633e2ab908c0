"""Co-training of a user view and an item view (Đỗ Thị Liên's thesis)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from probrec.data.interactions import Interactions
from probrec.errors import (
    InputError,
    check_choice,
    check_count,
    check_non_negative,
    check_positive,
    check_share,
)
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace, Trained
from probrec.models.engines import run_engine
from probrec.models.gaussian.mf import Bias
from probrec.models.neighbours.base import DirectModel
from probrec.models.neighbours.cotraining_engine import SideLabels, check_size, cotrain
from probrec.models.neighbours.cotraining_view import CoTrainSettings
from probrec.models.neighbours.rules import RULES, context_blend_of
from probrec.serving.results import Result

_DEFAULTS: dict[str, dict[str, float]] = {  # by setting and rule
    "rounds": {"tuned": 2, "thesis": 10},
    "overlap": {"tuned": 1, "thesis": 4},
    "threshold": {"tuned": 0.0, "thesis": 0.6},
    "shrinkage": {"tuned": 200.0, "thesis": 0.0},
    "damping": {"tuned": 0.5, "thesis": 0.0},
    "support": {"tuned": 0.1, "thesis": 0.0},
    "label_weight": {"tuned": 0.05, "thesis": 1.0},
    "feature_weight": {"tuned": 0.5, "thesis": 1.0},
}


@dataclass(frozen=True)
class CoTrain(DirectModel):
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
    space: ClassVar[SearchSpace] = {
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

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        check_size(data.n_users, data.n_items)
        labels = self._side_labels(data)
        model = self._with_defaults()
        settings = {
            name: value for name, value in model.settings().items() if name in CoTrainSettings._fields
        }
        bias_model = run_engine(Bias(), data, replace(options, method=None))
        scorer, note = cotrain(data.matrix, bias_model.result.scorer, labels, CoTrainSettings(**settings))
        return Trained(model, Result(scorer), notes=[note])

    def _with_defaults(self) -> Self:
        unset = [name for name, value in self.settings().items() if value is None]
        return self.with_settings(**{name: _DEFAULTS[name][self.rule] for name in unset if name in _DEFAULTS})

    def _side_labels(self, data: Interactions) -> SideLabels:
        return SideLabels(features=None, attributes=None)

    @property
    def predicts_ratings(self) -> bool:
        return True

    @property
    def context_blend(self) -> float | None:
        return context_blend_of(self.rule)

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

    def _side_labels(self, data: Interactions) -> SideLabels:
        if data.features is None and data.attributes is None:
            raise InputError(
                f"{self.name} needs item features (items= and features=, or --items and --features), "
                "user attributes (users=, --users), or both."
            )
        return SideLabels(features=data.label_rows("item"), attributes=data.label_rows("user"))

    @property
    def labels_read(self) -> tuple[str, ...]:
        return "features", "attributes"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("feature_overlap", self.feature_overlap, least=0)
        self._check(check_positive, "profile_count", "feature_weight")
