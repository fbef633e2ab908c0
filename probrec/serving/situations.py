"""What a fit knows of context, and its scorer in one situation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from probrec.data.columns import plain
from probrec.data.context import conditions
from probrec.errors import InputError, check_choice
from probrec.serving.records import Record
from probrec.serving.scorers import Scorer

ANY = ""  # in a pattern; no condition is blank
_SITUATIONS_PER_PAIR = 1.5  # if pairs recur in so many, an item is hidden only in its own situation

# A mapping from dimensions to conditions, a condition for each dimension in turn, or the only one's.
Context = Mapping[str, object] | Sequence[object] | int


@dataclass(frozen=True)
class SplitModel(Record):
    """A scorer of parts of the real users or items. Of an owner's parts, the last that fits serves."""

    kind = "split"

    by: str
    blend: float
    scorer: Scorer
    patterns: list[list[str]]  # a condition, or ANY, for each dimension
    owners: np.ndarray  # by part: its real user or item
    pattern_of_part: np.ndarray

    def check(self, shape: tuple[int, int]) -> None:
        n_users, n_items = shape
        n_parts = len(self.owners)
        expected = (n_parts, n_items) if self.by == "user" else (n_users, n_parts)
        if self.scorer.shape != expected:
            raise ValueError("the split model has other sizes")
        _check_indices(self.owners, n_users if self.by == "user" else n_items)
        _check_indices(self.pattern_of_part, len(self.patterns))

    def scorer_in(self, situation: list[str], plain_scorer: Scorer) -> Scorer:
        patterns = np.array(self.patterns)
        matches = ((patterns == situation) | (patterns == ANY)).all(1)
        if not matches.any():
            return plain_scorer
        parts = np.flatnonzero(matches[self.pattern_of_part])
        n_users, n_items = plain_scorer.shape
        part_of_owner = np.full(n_users if self.by == "user" else n_items, -1)
        np.maximum.at(part_of_owner, self.owners[parts], parts)
        if self.by == "user":
            return SituationScorer(plain_scorer, self.scorer, part_of_owner, np.arange(n_items), self.blend)
        return SituationScorer(plain_scorer, self.scorer, np.arange(n_users), part_of_owner, self.blend)


@dataclass(frozen=True)
class Situations(Record):
    kind = "situations"

    dimensions: list[str]
    known: list[list[str]]  # the situations of the training rows
    rows: np.ndarray  # the training rows' (situation, user, item), distinct and in that order
    split: SplitModel | None = None

    def check(self, shape: tuple[int, int]) -> None:
        """Raise `ValueError` unless it is for so many users and items. A file may be false."""
        for indices, size in zip(self.rows, (len(self.known), *shape), strict=True):
            _check_indices(indices, size)
        if self.split is not None:
            self.split.check(shape)

    def situation(self, context: Context) -> list[str]:
        """A condition for each dimension."""
        if not isinstance(context, Mapping):
            given = list(context) if isinstance(context, list | tuple) else [context]
            if len(given) != len(self.dimensions):
                raise InputError(f"Give the context as a mapping, with the keys {self.dimensions}.")
            context = dict(zip(self.dimensions, given, strict=True))
        named = {find_dimension(name, self.dimensions): value for name, value in context.items()}
        return [conditions([named.get(name)])[0] for name in self.dimensions]

    def seen_in(self, situation: list[str], seen: sp.csr_array, hide: str | None) -> sp.csr_array:
        """The pairs to keep off the lists. `seen` has those of all situations."""
        is_known = situation in self.known
        if not hide:
            pairs_recur = self.rows.shape[1] >= _SITUATIONS_PER_PAIR * seen.nnz
            hide = "situation" if pairs_recur and is_known else "all"
        check_choice("way to hide", hide, ("situation", "all"))
        if hide == "all":
            return seen
        number = self.known.index(situation) if is_known else -1
        start, stop = np.searchsorted(self.rows[0], [number, number + 1])
        users, items = self.rows[1:, start:stop]
        return sp.csr_array((np.ones(len(users), bool), (users, items)), seen.shape)

    def scorer_in(self, situation: list[str], plain_scorer: Scorer) -> Scorer:
        """The scorer without context serves the situations that the split model lacks."""
        if self.split is None:
            return plain_scorer
        if self.split.by in ("item", "user") and situation not in self.known:
            return plain_scorer
        return self.split.scorer_in(situation, plain_scorer)


def find_dimension(name: object, dimensions: list[str]) -> str:
    found = next((known for known in dimensions if plain(known) == plain(name)), name)
    check_choice("context dimension", found, dimensions)
    return str(found)


def _check_indices(indices: np.ndarray, size: int) -> None:
    if indices.min() < 0 or indices.max() >= size:
        raise ValueError("the context names users or items that are not there")


@dataclass(frozen=True)
class SituationScorer(Scorer):
    """A blend of the model without context and the model of the parts that belong to one situation."""

    plain: Scorer
    split: Scorer
    users: np.ndarray  # their indices in `split`
    items: np.ndarray  # likewise, or −1 for those that are new to the situation
    blend: float  # the share of `plain`

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def scores(self, users: np.ndarray) -> np.ndarray:
        is_split = self.items >= 0
        plain = self.plain.scores(users)
        split = self.split.scores(self.users[users])[:, self.items]
        if self.plain.rating_range is not None:
            return self._blended(np.where(is_split, split, plain), plain)

        # Scores that are not ratings have a scale of their own in each model.
        split_size = np.abs(split[:, is_split]).sum(1, keepdims=True)
        plain_size = np.abs(plain[:, is_split]).sum(1, keepdims=True)
        are_comparable = (split_size > 0) & (plain_size > 0)
        plain *= np.divide(split_size, plain_size, out=np.ones_like(split_size), where=are_comparable)
        lowest = np.minimum(split.min(1, keepdims=True), 0)
        return self._blended(np.where(is_split, split, lowest), plain)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not (self.plain.gives_ratings and self.split.gives_ratings):
            return super().predict(users, items)
        is_split = self.items[items] >= 0
        plain = self.plain.predict(users, items)
        split = plain.copy()
        split[is_split] = self.split.predict(self.users[users[is_split]], self.items[items[is_split]])
        return self._blended(split, plain)

    def _blended(self, split: np.ndarray, plain: np.ndarray) -> np.ndarray:
        return split + np.float32(self.blend) * (plain - split)
