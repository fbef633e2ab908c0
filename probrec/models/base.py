"""What a model is: its settings, the engines that fit it, and what they give back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, ClassVar, Self

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.serving.results import Result
from probrec.serving.storage import Json
from probrec.serving.training import Settings
from probrec.text.item_text import ItemText

SearchRange = tuple[float, float] | list[Json]  # (least, most) on a log scale, or a list of values
SearchSpace = Mapping[str, SearchRange]  # what `tune` tries for each setting

LOOP_OPTIONS = ("chains", "steps", "validation", "checkpoint")  # an engine that `iterate` drives takes these


@dataclass(frozen=True)
class Trained:
    """What an engine made of some data."""

    model: Model  # with the settings that were left to the data filled in
    result: Result
    objective: list[list[float]] = field(default_factory=list)  # by chain and step
    stopped_by: list[str] = field(default_factory=list)  # by chain
    updates: dict[str, str] = field(default_factory=dict)  # the kind of step that each site took
    notes: list[str] = field(default_factory=list)
    text: ItemText | None = None  # what the model read of the items' text


@dataclass(frozen=True)
class EngineSpec:
    """One way to fit a model, and what it takes. `fit` refuses the options that it does not."""

    train: Callable[[Interactions, FitOptions], Trained]
    takes: Collection[str] = ()  # of chains, steps, dropout, validation, batch_size, guide and so on
    shards: bool = False  # whether it runs on several devices, and on streamed data
    # A subclass may declare another model, so it inherits no engine that was derived by hand for this one.
    is_hand_written: bool = True
    aliases: Collection[str] = ()  # other names for its method
    advice: str = ""  # added when an option is refused


@dataclass(frozen=True)
class Model:
    """A frozen dataclass of settings, with a name and engines. A generative one is a NumPyro function."""

    name: ClassVar[str]
    result_kind: ClassVar[type[Result]] = Result  # what its default fit gives, for the catalogue
    space: ClassVar[SearchSpace] = {}

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        """By method. The default is the first that takes the options given."""
        return {}

    def why_not_fitted_by(self, method: str | None, engines: Collection[str]) -> str:
        """The message for a method that is none of the usable `engines`, of which there may be none."""
        if not engines:
            return f"{type(self).__name__} has no engine. A subclass inherits none that is written by hand."
        return f"{self.name} takes no method {method!r}. It is fitted by {' or '.join(map(repr, engines))}."

    # What it reads

    @property
    def predicts_ratings(self) -> bool:
        """Otherwise it makes lists, and learns from the ratings that are likings."""
        return False

    @property
    def reads_low_ratings(self) -> bool:
        """Whether a model of lists is given all the ratings, and picks out the likings itself."""
        return False

    @property
    def labels_read(self) -> tuple[str, ...]:
        """Which of the items' "features" and the users' "attributes" it reads."""
        return ()

    def keeps_counts(self, data: Interactions) -> bool:
        """Whether its likelihood allows for bulk orders, which are then not capped."""
        return False

    # How it goes with context, and in a search

    @property
    def uses_context(self) -> bool:
        """Whether its items are split by context even without a `ContextSplit` round it."""
        return False

    @property
    def context_blend(self) -> float | None:
        """The `blend` of a `ContextSplit` that gives none. With None, a validation part chooses it."""
        return None

    @property
    def search_chains(self) -> int | None:
        """The chains of a fit in `auto`, if the default would take too long."""
        return None

    def rough_seconds(self, data: Interactions) -> float:
        """For `auto`, the time of a fit on a core or two, if that grows faster than the data."""
        return 0.0

    # Its settings

    def suited_to(self, data: Interactions) -> Self:
        """For a model of either ratings or lists, the one that this data calls for."""
        return self

    def with_settings(self, **settings: Any) -> Self:
        return replace(self, **settings)

    def settings(self) -> Settings:
        """What a model file records of it, as JSON values."""
        return dict(vars(self))

    @classmethod
    def restore(cls, settings: Settings, given: Self | None) -> Self | None:
        """From that record and the model given to `load`; None if it needs code that neither has."""
        return cls(**settings)

    def _check(self, check: Callable[[str, object], None], *settings: str) -> None:
        """A setting whose default is None may be None."""
        for name in settings:
            if getattr(self, name) is not None or getattr(type(self), name) is not None:
                check(name, getattr(self, name))


def label(setting: object) -> str | None:
    """What a model file records of a setting that may be code or a matrix."""
    if setting is None:
        return None
    if isinstance(setting, str | PathLike):
        return str(setting)
    return getattr(setting, "__name__", type(setting).__name__)
