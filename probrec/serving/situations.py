"""What a fit knows of context, and its scorer in one situation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.data.columns import plain
from probrec.data.context import conditions
from probrec.errors import InputError, check_choice
from probrec.serving.host_scorers import HostScorer

ANY = ""  # in a pattern; no condition is blank


@dataclass(frozen=True)
class SplitModel:
    """A scorer of parts of the real users or items. Of an owner's parts, the last that fits serves."""

    kind: ClassVar[str] = "split"

    by: str
    blend: float
    scorer: Any
    patterns: list[list[str]]  # a condition, or ANY, for each dimension
    owners: np.ndarray  # by part
    pattern_of_part: np.ndarray


@dataclass(frozen=True)
class Situations:
    kind: ClassVar[str] = "situations"

    dimensions: list[str]
    known: list[list[str]]
    rows: np.ndarray  # the training rows' (situation, user, item), distinct and in that order
    split: SplitModel | None = None

    def check(self, shape: tuple[int, int]) -> None:
        """For a file that may be false."""
        bounded = list(zip(self.rows, (len(self.known), *shape), strict=True))
        if split := self.split:
            side = split.by != "user"
            bounded += [(split.owners, shape[side]), (split.pattern_of_part, len(split.patterns))]
            if (split.scorer.shape[side], split.scorer.shape[not side]) != (
                len(split.owners),
                shape[not side],
            ):
                raise ValueError("the split model has other sizes")
        if any(x.min() < 0 or x.max() >= size for x, size in bounded):
            raise ValueError("the context names users or items that are not there")

    def situation(self, context: Any) -> list[str]:
        """From a mapping of dimensions to conditions, or a condition for each in turn."""
        if not isinstance(context, Mapping):
            given = list(context) if isinstance(context, list | tuple) else [context]
            if len(given) != len(self.dimensions):
                raise InputError(f"Give the context as a mapping, with the keys {self.dimensions}.")
            context = dict(zip(self.dimensions, given, strict=True))
        named = {find_dimension(name, self.dimensions): value for name, value in context.items()}
        return [conditions([named.get(name)])[0] for name in self.dimensions]

    def seen_in(self, situation: list[str], seen: sp.csr_array, hide: str | None) -> sp.csr_array:
        """The pairs to keep off the lists. `seen` has those of all situations."""
        usual = "situation" if self.rows.shape[1] >= 1.5 * seen.nnz else "all"
        check_choice("way to hide", hide or usual, ("situation", "all"))
        if (hide or usual) == "all" or (hide is None and situation not in self.known):
            return seen
        number = self.known.index(situation) if situation in self.known else -1
        pairs = self.rows[1:, slice(*np.searchsorted(self.rows[0], [number, number + 1]))]
        return sp.csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), seen.shape)

    def scorer_in(self, situation: list[str], plain_scorer: Any) -> Any:
        split = self.split
        if split is None or (split.by in ("item", "user") and situation not in self.known):
            return plain_scorer
        patterns = np.array(split.patterns)
        fits = ((patterns == situation) | (patterns == ANY)).all(1)
        if not fits.any():
            return plain_scorer
        parts, (users, items) = (
            np.flatnonzero(fits[split.pattern_of_part]),
            map(np.arange, plain_scorer.shape),
        )
        places = np.full(len(users if split.by == "user" else items), -1)
        np.maximum.at(places, split.owners[parts], parts)
        users, items = (places, items) if split.by == "user" else (users, places)
        return SituationScorer(plain_scorer, split.scorer, users, items, split.blend)


def find_dimension(name: object, dimensions: list[str]) -> str:
    found = next((known for known in dimensions if plain(known) == plain(name)), name)
    check_choice("context dimension", found, dimensions)
    return str(found)


@dataclass(frozen=True)
class SituationScorer(HostScorer):
    plain: Any
    split: Any
    users: np.ndarray  # their indices in `split`
    items: np.ndarray  # likewise, or −1 for those that are new to the situation
    blend: float

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def scores(self, users: np.ndarray) -> np.ndarray:
        is_split, plain = self.items >= 0, self.plain.scores(users)
        split = self.split.scores(self.users[users])[:, self.items]
        if getattr(self.plain, "bounds", None) is not None:
            return self._blended(np.where(is_split, split, plain), plain)
        # Scores that are not ratings have a scale of their own in each model.
        sizes = [np.abs(x[:, is_split]).sum(1, keepdims=True) for x in (split, plain)]
        plain *= np.divide(
            sizes[0], sizes[1], out=np.ones_like(sizes[0]), where=(sizes[0] > 0) & (sizes[1] > 0)
        )
        return self._blended(np.where(is_split, split, np.minimum(split.min(1, keepdims=True), 0)), plain)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not (self.plain.gives_ratings and self.split.gives_ratings):
            return super().predict(users, items)
        plain, is_split = self.plain.predict(users, items), self.items[items] >= 0
        split = plain.copy()
        split[is_split] = self.split.predict(self.users[users[is_split]], self.items[items[is_split]])
        return self._blended(split, plain)

    def _blended(self, split: np.ndarray, plain: np.ndarray) -> np.ndarray:
        return split + np.float32(self.blend) * (plain - split)
