"""Recommending by the paths of the rating graph (Đỗ Thị Liên's thesis)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice, check_count, check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace, Trained
from probrec.models.neighbours.base import DirectModel
from probrec.models.neighbours.results import SummedItemGraph, item_graph_result
from probrec.models.neighbours.rules import RULES, context_blend_of
from probrec.models.neighbours.scorers import GraphScorer, WalkScorer
from probrec.models.neighbours.user_results import UserGraphOfCounts, Walk, user_graph_result
from probrec.serving.results import Result
from probrec.sparse.csr import as_ones
from probrec.sparse.paths import MAX_PATH_LENGTH, Paths, edge_weights
from probrec.sparse.similarity import nearest, overlap_blocks


@dataclass(frozen=True)
class Graph(DirectModel):
    """The graph joins each user to the items that they like. A path weighs the product of its edges."""

    by_user: ClassVar[bool] = True  # whether the paths start at users, or at items
    min_length: ClassVar[int] = 2  # an even path ends on the side where it starts, an odd one on the other

    length: int | None = None
    damping: float = 0.5
    rule: str = "tuned"

    @property
    def _is_tuned(self) -> bool:
        return self.rule == "tuned"

    @property
    def _damping(self) -> float | None:
        """The thesis counts the paths of one length alone."""
        return self.damping if self._is_tuned else None

    def _paths(self, liked: sp.csr_array) -> Paths:
        edges = edge_weights(liked, by_degree=self._is_tuned)
        return Paths(edges if self.by_user else edges.T.tocsr())

    def _max_length(self, paths: Paths) -> int:
        if self.length is not None:
            return self.length
        if self._is_tuned:
            return self.min_length
        return paths.full_length(odd=self.min_length % 2 == 1)

    @property
    def reads_low_ratings(self) -> bool:
        return True

    @property
    def uses_context(self) -> bool:
        return True

    @property
    def context_blend(self) -> float | None:
        return context_blend_of(self.rule)

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, RULES)
        self._check(check_count, "length")
        self._check(check_positive, "damping")
        shortest = self.min_length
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
    result_kind: ClassVar[type[Result]] = UserGraphOfCounts
    space: ClassVar[SearchSpace] = {"neighbours": (5, 500), "length": [2, 4]}

    neighbours: int = 50

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        liked = data.likings().matrix
        paths = self._paths(liked)
        length = self._max_length(paths)
        weights = self._neighbour_weights(paths, length)
        is_rated = data.feedback == "ratings"
        scorer = GraphScorer(
            weights=weights if self.by_user else weights.T.tocsr(),
            values=liked,
            by_user=self.by_user,
            ranks_by_mean=not self._is_tuned,
            has_ratings=is_rated and bool(np.ptp(data.matrix.data)),
            ratings=data.matrix if is_rated else None,
        )
        return Trained(replace(self, length=length), self._result(scorer, length))

    def _result(self, scorer: GraphScorer, length: int) -> Result:
        return user_graph_result(scorer, self.neighbours, length, self._damping)

    def _neighbour_weights(self, paths: Paths, length: int) -> sp.csr_array:
        """Rows × their nearest rows. Under the tuned rule, a row may be its own neighbour."""
        path_sums = partial(paths.sums, length=length, damping=self._damping)
        blocks = overlap_blocks(paths.edges) if length == 2 else paths.dense_blocks()
        weights = nearest(path_sums, blocks, self.neighbours, itself=self._is_tuned)
        return weights if self._is_tuned else as_ones(weights)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(check_count, "neighbours")


@dataclass(frozen=True)
class GraphItem(GraphUser):
    """Lists the items that the most paths join to the user's own. It uses the data's context."""

    name = "graph-item"
    result_kind = SummedItemGraph
    by_user = False

    neighbours: int = 200

    def _result(self, scorer: GraphScorer, length: int) -> Result:
        return item_graph_result(scorer)


@dataclass(frozen=True)
class GraphWalk(Graph):
    """Lists the items that the most paths lead to from the user: IS-Graph. It uses the data's context."""

    name = "graph-walk"
    result_kind = Walk
    min_length = 3
    space: ClassVar[SearchSpace] = {"length": [3, 5], "damping": (0.1, 4.0)}

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        liked = data.likings().matrix
        paths = self._paths(liked)
        length = self._max_length(paths)
        scorer = WalkScorer(paths.edges, length, self._damping)
        item_degrees = liked.sum(axis=0) if self._is_tuned else None
        return Trained(replace(self, length=length), Walk(scorer, item_degrees))
