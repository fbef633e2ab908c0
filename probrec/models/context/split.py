"""Making any model aware of context, by splitting its items or users."""

from dataclasses import dataclass
from typing import Any

from probrec.errors import InputError, check_share
from probrec.models.base import Model


@dataclass(frozen=True)
class ContextSplit(Model):
    """Fits `model` twice: to the split data, and without context for the situations that the data lacks.

    Args:
        by: "all" makes an item of each (item, situation) that occurs, and a dimension's name of each (item,
            condition). "item" and "user" cut each in two, on the condition that changes its values most by
            a t-test. "none" splits nothing.
        blend: The share of a score that comes from the model without context. A part has few rows, and
            knows nothing of its owner's other parts. The thesis has 0. By default it is chosen on a
            validation part, which takes two more fits.
    """

    model: Any
    by: str = "all"
    blend: float | None = None

    def __post_init__(self) -> None:
        self._check(check_share, "blend")
        if isinstance(self.model, ContextSplit | type) or not (
            isinstance(self.model, Model) or callable(self.model)
        ):
            raise InputError(f"Expected a model such as probrec.models.HPF(), not {self.model!r}.")

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{getattr(self.model, 'name', 'variant')}, split by {self.by}"

    @property
    def is_iterative(self) -> bool:  # type: ignore[override]
        return getattr(self.model, "is_iterative", True)
