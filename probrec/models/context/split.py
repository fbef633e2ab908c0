"""Making any model aware of context, by splitting its items or users."""

from collections.abc import Mapping
from dataclasses import dataclass

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_share
from probrec.models.base import EngineSpec, Model
from probrec.models.declared.variants import ModelLike, as_model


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

    model: ModelLike
    by: str = "all"
    blend: float | None = None

    @property
    def base(self) -> Model:
        return as_model(self.model)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.base.name}, split by {self.by}"

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return self.base.engines

    def __post_init__(self) -> None:
        self._check(check_share, "blend")
        if isinstance(self.base, ContextSplit):
            raise InputError(f"Expected a model such as probrec.models.HPF(), not {self.model!r}.")


def as_split(given: ModelLike, data: Interactions) -> ContextSplit:
    """How this model meets the data's context, which is usually not at all."""
    model = as_model(given)
    if not isinstance(model, ContextSplit):
        is_split = model.uses_context and data.context is not None
        return ContextSplit(model, "all" if is_split else "none")
    if data.context is None and model.by != "none":
        raise InputError("Splitting needs data with context. Name its columns with context= (--context).")
    return model


def without_split(given: ModelLike) -> Model:
    model = as_model(given)
    return model.base if isinstance(model, ContextSplit) else model
