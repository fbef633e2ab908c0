"""Recommending by the paths of the rating graph (Đỗ Thị Liên's thesis)."""

from dataclasses import dataclass
from typing import ClassVar

from probrec.errors import InputError, check_choice, check_count, check_positive
from probrec.models.base import Model
from probrec.models.neighbours.rules import RULES
from probrec.sparse.paths import MAX_PATH_LENGTH


@dataclass(frozen=True)
class Graph(Model):
    is_iterative = False
    reads_low_ratings = True
    uses_context = True
    usual_length: ClassVar[int] = 2

    length: int | None = None
    damping: float = 0.5
    rule: str = "tuned"

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, RULES)
        self._check(check_count, "length")
        self._check(check_positive, "damping")
        shortest = 2 + self.usual_length % 2
        if self.length is not None and self.length not in range(shortest, MAX_PATH_LENGTH + 1, 2):
            raise InputError(f"length must be {shortest}, {shortest + 2} and so on, up to {MAX_PATH_LENGTH}.")


@dataclass(frozen=True)
class GraphUser(Graph):
    """Lists the items of the users whom the most paths lead to. It uses the data's context.

    Args:
        length: Of the longest paths. By default 2.
        damping: The weight of each length, over that of the one before.
        rule: "tuned" divides each edge by the root of its two ends' degrees, adds up all the lengths, and
            weighs neighbours by similarity. "thesis" counts plain paths of one length, by default the first
            at which no more pairs are joined, and takes the neighbours' plain mean.
    """

    name = "graph-user"
    space: ClassVar = {"neighbours": (5, 500), "length": [2, 4]}

    neighbours: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(check_count, "neighbours")


@dataclass(frozen=True)
class GraphItem(GraphUser):
    """Lists the items that the most paths join to the user's own. It uses the data's context."""

    name = "graph-item"

    neighbours: int = 200


@dataclass(frozen=True)
class GraphWalk(Graph):
    """Lists the items that the most paths lead to from the user: IS-Graph. It uses the data's context."""

    name = "graph-walk"
    usual_length = 3
    space: ClassVar = {"length": [3, 5], "damping": (0.1, 4.0)}
