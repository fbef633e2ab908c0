"""What all models share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_count
from probrec.sparse.counts import ModelData

if TYPE_CHECKING:
    from probrec.text.item_text import ItemText

Data = Interactions | ModelData

RULES = ("tuned", "thesis")
_MOST_DEFAULT_FACTORS = 128
_MOST_FACTORS = 4096


@dataclass(frozen=True)
class Model:
    name: ClassVar[str]
    is_iterative: ClassVar[bool] = True  # whether it takes a method, chains, steps and so on
    predicts_ratings: ClassVar[bool] = False
    reads_low_ratings: ClassVar[bool] = False  # if it makes lists. It then picks out the likings itself
    uses_context: ClassVar[bool] = False  # without a `ContextSplit` round it
    space: ClassVar[dict[str, Any]] = {}  # what `tune` tries: (least, most) on a log scale, or a list

    def suited_to(self, data: Interactions) -> Self:
        """For a model of ratings or of lists, the one that this data calls for."""
        return self

    def resolve(self, data: Data) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return self

    def encode(self, data: Interactions) -> "ItemText | None":
        """What it reads of the items' text."""
        return None

    def keeps_counts(self, data: Interactions) -> bool:
        """Whether its likelihood allows for bulk orders, which are then not capped."""
        return False

    @property
    def labels_read(self) -> tuple[str, ...]:
        """Which of the items' "features" and the users' "attributes" it reads."""
        return ()

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, **settings)

    def settings(self) -> dict[str, Any]:
        """What a model file records of it."""
        return dict(vars(self))

    @classmethod
    def restore(cls, settings: dict[str, Any], given: Any) -> Any:
        """From that record and the model given to `load`; None if it needs code that neither has."""
        return cls(**settings)

    def _check(self, check: Callable[[str, Any], None], *settings: str) -> None:
        """A setting whose default is None may be None."""
        for name in settings:
            if getattr(self, name) is not None or getattr(type(self), name) is not None:
                check(name, getattr(self, name))


def label(setting: Any) -> str | None:
    """What a model file records of a setting that may be code or a matrix."""
    if isinstance(setting, str | PathLike):
        return str(setting)
    return None if setting is None else getattr(setting, "__name__", type(setting).__name__)


def default_factors(data: Data) -> int:
    return min(math.ceil(1.25 * math.sqrt(data.effective_items)), _MOST_DEFAULT_FACTORS)


def typical_length(data: Any) -> float:
    """The geometric mean of the number of pairs a user and an item."""
    return data.matrix.nnz / math.sqrt(data.n_users * data.n_items)


def check_factors(factors: int | None) -> None:
    if factors is not None:
        check_count("factors", factors)
        if factors > _MOST_FACTORS:
            raise InputError(f"factors is limited to {_MOST_FACTORS:,}, not {factors:,}.")
