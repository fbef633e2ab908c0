"""What a fit can do beyond ranking. Each ability is a protocol with one method, and a refusal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeGuard, TypeVar, runtime_checkable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.serving.histories import Histories
from probrec.serving.results import Result
from probrec.serving.uncertainty import Rates
from probrec.text.encoders import Encoder
from probrec.text.item_text import ItemText

Guide = Callable[..., object] | None


class Change(NamedTuple):
    """The training values before and after an update. Each has the new shape, with new ids at the end."""

    old: sp.csr_array
    merged: sp.csr_array
    changed: sp.csr_array  # an entry for each pair that is new, gone, or has another value


@dataclass(frozen=True)
class NewItems:
    """Items to add to a fit, and what it knows of its own."""

    old_text: ItemText
    old_totals: np.ndarray  # by item: the sum of its training values
    table: pd.Series  # the texts that were given, by id
    is_new: np.ndarray  # by row of that table
    encoder: Encoder | None  # in place of the fit's own

    @property
    def titles(self) -> pd.Series:
        return self.table[self.is_new]

    def encoded(self) -> ItemText:
        """The new items' text, encoded as the old items' was."""
        is_matrix = np.ndim(self.encoder) == 2  # type: ignore[arg-type]
        if is_matrix:  # it has a row for each item of the table, known or not
            return self.old_text.of(self.table, self.encoder).rows(np.flatnonzero(self.is_new))
        return self.old_text.of(self.titles, self.encoder)


@runtime_checkable
class FoldsIn(Protocol):
    def fold_in(self, histories: Histories) -> Result:
        """The result with these users in place of its own, and its items as they are."""


@runtime_checkable
class Updates(Protocol):
    def update(self, change: Change) -> Result:
        """The result after a few cheap steps on the new rows, users and items."""


@runtime_checkable
class Explains(Protocol):
    def explain(self, user: int, history: sp.csr_array, item: int) -> np.ndarray:
        """What each entry of the user's row, 1 × items, adds to their score of `item`."""


@runtime_checkable
class HasUncertainty(Protocol):
    def uncertainty(self) -> Rates:
        """The posterior of the scores."""


@runtime_checkable
class AddsItems(Protocol):
    """The one ability that a model has itself, and not through its result, as it runs the model's network."""

    def add_items(self, result: Result, new: NewItems) -> tuple[Result, ItemText]:
        """The result with the new items after its own, and the new items' text as the model read it."""


@runtime_checkable
class TakesLocalSteps(Protocol):
    """A model that serves new users and quick updates by its declaration, for a result that cannot."""

    def local_fold_in(
        self, result: Result, trained: Interactions, guide: Guide
    ) -> Callable[[Interactions], Result]:
        """From the training rows, a function that gives the result for other users."""

    def local_update(
        self,
        result: Result,
        data: Interactions,
        is_changed_user: np.ndarray,
        is_new_item: np.ndarray,
        guide: Guide,
    ) -> Result:
        """The result after steps for those users and items of all the rows."""


Able = TypeVar("Able")


@dataclass(frozen=True)
class Ability(Generic[Able]):
    name: str
    protocol: type
    refusal: str  # with a place for the model's name

    def is_in(self, kind: type) -> bool:
        """Whether this class of results, or of models, has the ability."""
        return issubclass(kind, self.protocol)

    def held_by(self, owner: object) -> TypeGuard[Able]:
        return self.is_in(type(owner))  # much quicker than isinstance, as Python remembers the answer

    def of(self, owner: object, model: str) -> Able:
        """The result or the model itself, if it has this ability. Otherwise the request is refused."""
        if self.held_by(owner):
            return owner
        raise self.refused(model)

    def refused(self, model: str) -> InputError:
        return InputError(self.refusal.format(model=model))


NEW_USERS = Ability[FoldsIn](
    "new users",
    FoldsIn,
    "This {model} cannot serve a new user from their history. Add their rows with update, "
    "or use a model that can, such as hpf, wmf or ease.",
)
QUICK_UPDATES = Ability[Updates]("quick updates", Updates, "This {model} has no update but a refit.")
EXPLANATIONS = Ability[Explains](
    "explanations", Explains, "The score of {model} is no sum over factors or past items."
)
NEW_ITEMS = Ability[AddsItems](
    "new items", AddsItems, "{model} reads no text, so it cannot score new items. pfep can."
)
INTERVALS = Ability[HasUncertainty](
    "intervals",
    HasUncertainty,
    "This {model} has no posterior of its scores, so no uncertainty to give. "
    "A factor model has one if it is fitted with method='svi'.",
)
ABILITIES = (NEW_USERS, QUICK_UPDATES, EXPLANATIONS, NEW_ITEMS, INTERVALS)


def abilities_of(result: type[Result], model: type = object) -> tuple[str, ...]:
    """The names of the abilities that a kind of result and its model have between them."""
    by_steps = (
        (NEW_USERS, QUICK_UPDATES) if result.takes_local_steps and issubclass(model, TakesLocalSteps) else ()
    )
    return tuple(x.name for x in ABILITIES if x.is_in(result) or x.is_in(model) or x in by_steps)
