"""Test rows in a model's own indices, and which of them a list can hit."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.serving.ranking import Fallback
from probrec.sparse.csr import pattern

MAX_USERS_OF_RARE_ITEM = 5


class LeftOut(NamedTuple):
    """What the test rows have that the model cannot be scored on."""

    unknown_users: int
    unknown_items: int
    overlap: int  # test pairs that are hidden as training pairs


@dataclass(frozen=True)
class HeldOut:
    values: sp.csr_array  # the pairs whose user and item the model knows
    hidden: sp.csr_array  # the pairs kept off the lists
    findable: sp.csr_array  # the liked pairs that a list can hold
    relevant: np.ndarray  # by user: the number of those, and of liked items that the model has never seen
    left_out: LeftOut
    like_threshold: float | None = None
    allowed: np.ndarray | None = None  # a mask of the only items to rank
    fallback: Fallback | None = None

    @classmethod
    def align(
        cls,
        test: Interactions,
        users: Vocabulary,
        items: Vocabulary,
        hidden: sp.csr_array,
        may_be_empty: bool = False,
    ) -> Self:
        pairs = test.matrix.tocoo()
        user = users.match(test.users.ids)[pairs.row]  # by pair, and −1 if unknown
        item = items.match(test.items.ids)[pairs.col]
        is_known = (user >= 0) & (item >= 0)
        if not (is_known.any() or may_be_empty):
            raise InputError(
                f"None of the {pairs.nnz:,} test pairs has a user and an item that the model knows."
            )
        hidden = pattern(hidden)
        values = sp.csr_array((pairs.data[is_known], (user[is_known], item[is_known])), hidden.shape)

        lowest_liking = -np.inf if test.like_threshold is None else test.like_threshold
        is_liked = pairs.data >= np.float32(lowest_liking)
        is_hit = is_known & is_liked
        liked = sp.csr_array((np.ones(is_hit.sum(), bool), (user[is_hit], item[is_hit])), hidden.shape)
        findable = liked > hidden
        is_sure_miss = is_liked & (user >= 0) & (item < 0)
        relevant = np.diff(findable.indptr) + np.bincount(user[is_sure_miss], minlength=len(users))

        left_out = LeftOut(
            unknown_users=len(np.unique(pairs.row[user < 0])),
            unknown_items=len(np.unique(pairs.col[item < 0])),
            overlap=int(pattern(values).multiply(hidden).nnz),
        )
        return cls(values, hidden, findable, relevant, left_out, test.like_threshold)

    @property
    def users(self) -> np.ndarray:
        """Those who have a relevant item."""
        if not self.relevant.any():
            self.check_is_unseen()
            raise InputError(
                "No test rating of an unseen item is a liking, so no list can have a hit. "
                "To count lower ones, pass like_threshold= (--like-threshold)."
            )
        return np.flatnonzero(self.relevant)

    def check_is_unseen(self) -> None:
        if self.left_out.overlap == self.values.nnz:
            raise InputError(
                "Every test pair is also a training pair, so none is held out. "
                "To allow repeats, pass include_seen=True (--include-seen)."
            )

    def among(self, allowed: np.ndarray) -> Self:
        """With only these items ranked, and only these relevant."""
        findable = self.findable.multiply(allowed).tocsr()
        findable.eliminate_zeros()
        return replace(self, findable=findable, relevant=np.diff(findable.indptr), allowed=allowed)

    def by_group(self, train: sp.csr_array) -> dict[str, Self]:
        """For warm, rare and cold items apart, if they have test pairs. Each is ranked among its own kind."""
        item_users = np.bincount(train.indices, minlength=train.shape[1])
        is_warm = item_users > MAX_USERS_OF_RARE_ITEM
        is_cold = item_users == 0
        groups = {
            "warm": self.among(is_warm),
            "rare": self.among(~is_warm & ~is_cold),
            "cold": self.among(is_cold),
        }
        return {name: group for name, group in groups.items() if group.relevant.any()}

    def thin(self, max_users: int) -> Self:
        """Rank for an evenly spaced choice of the users."""
        stride = -(-len(self.users) // max_users)
        kept = self.users[::stride]
        relevant = np.zeros_like(self.relevant)
        relevant[kept] = self.relevant[kept]
        return replace(self, relevant=relevant)
