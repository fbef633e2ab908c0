"""Scoring a model on held-out rows: every item is ranked, and means are over users with a relevant item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.feedback import likings
from probrec.data.interactions import Interactions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.evaluation import metrics
from probrec.serving.ranking import Fallback, top_lists
from probrec.serving.scorers import FactorScorer, Scorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import pattern

RARE = 5  # training users, at most
VALIDATION_USERS = 4096
_SCORES_A_BLOCK = 1 << 22


@dataclass(frozen=True)
class HeldOut:
    """Test rows in a model's own indices."""

    values: sp.csr_array  # the pairs whose user and item the model knows
    hidden: sp.csr_array  # the pairs kept off the lists
    findable: sp.csr_array  # the liked pairs that a list can hold
    relevant: np.ndarray  # by user: those, and items that the model has never seen
    tally: dict[str, int]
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
    ) -> "HeldOut":
        pairs, hidden = test.matrix.tocoo(), pattern(hidden)
        user, item = users.match(test.users.ids)[pairs.row], items.match(test.items.ids)[pairs.col]
        known = (user >= 0) & (item >= 0)
        if not (known.any() or may_be_empty):
            raise InputError(
                f"None of the {pairs.nnz:,} test pairs has a user and an item that the model knows."
            )
        values = sp.csr_array((pairs.data[known], (user[known], item[known])), shape=hidden.shape)
        is_liked = pairs.data >= np.float32(-np.inf if test.like_threshold is None else test.like_threshold)
        hits = known & is_liked
        findable = sp.csr_array((np.ones(hits.sum(), bool), (user[hits], item[hits])), hidden.shape) > hidden
        unknown_items = np.bincount(user[(user >= 0) & (item < 0) & is_liked], minlength=len(users))
        relevant = np.diff(findable.indptr) + unknown_items
        tally = {
            "users": np.count_nonzero(relevant),
            "unknown_users": len(np.unique(pairs.row[user < 0])),
            "unknown_items": len(np.unique(pairs.col[item < 0])),
            "overlap": pattern(values).multiply(hidden).nnz,
        }
        counts = {name: int(count) for name, count in tally.items()}
        return cls(values, hidden, findable, relevant, counts, test.like_threshold)

    @property
    def users(self) -> np.ndarray:
        if not self.relevant.any():
            self.check_is_unseen()
            raise InputError(
                "No test rating of an unseen item is a liking, so no list can have a hit. "
                "To count lower ones, pass like_threshold= (--like-threshold)."
            )
        return np.flatnonzero(self.relevant)

    def check_is_unseen(self) -> None:
        if self.tally["overlap"] == self.values.nnz:
            raise InputError(
                "Every test pair is also a training pair, so none is held out. "
                "To allow repeats, pass include_seen=True (--include-seen)."
            )

    def among(self, allowed: np.ndarray) -> "HeldOut":
        findable = self.findable.multiply(allowed).tocsr()
        findable.eliminate_zeros()
        return replace(self, findable=findable, relevant=np.diff(findable.indptr), allowed=allowed)

    def by_group(self, train: sp.csr_array) -> dict[str, "HeldOut"]:
        """For warm, rare and cold items apart, if they have test pairs. Each is ranked among its own kind."""
        users = np.bincount(train.indices, minlength=train.shape[1])
        masks = {"warm": users > RARE, "rare": (users > 0) & (users <= RARE), "cold": users == 0}
        return {name: part for name, mask in masks.items() if (part := self.among(mask)).relevant.any()}

    def thin(self, most_users: int) -> "HeldOut":
        """Rank for an evenly spaced choice of the users."""
        relevant = np.zeros_like(self.relevant)
        kept = self.users[:: -(-len(self.users) // most_users)]
        relevant[kept] = self.relevant[kept]
        return replace(self, relevant=relevant)


def list_hits(scorer: Scorer, held_out: HeldOut, k: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `held_out.users`, the listed items and which of the k places hold a relevant one."""
    users, n_items = held_out.users, scorer.shape[1]
    chunks = top_lists(scorer, users, k, held_out.hidden, held_out.allowed, fallback=held_out.fallback)
    listed = np.concatenate([lists.items for lists in chunks])
    findable = held_out.findable.tocoo()
    keys = pd.Index((users[:, None] * n_items + listed).ravel())
    hits = np.zeros((len(users), k), bool)
    found = keys.isin(findable.row.astype(np.int64) * n_items + findable.col).reshape(listed.shape)
    hits[:, : listed.shape[1]] = found & (listed >= 0)
    return listed, hits


def validation_score(scorer: Any, held_out: HeldOut, of_ratings: bool) -> float:
    """Higher is better: minus the RMSE, or nDCG@10 on a sample of the users."""
    if of_ratings:
        held_out.check_is_unseen()
        return -float(np.sqrt(np.square(absolute_errors(scorer, held_out)[1]).mean()))
    sample = held_out.thin(VALIDATION_USERS)
    return float(metrics.ndcg(list_hits(scorer, sample, 10)[1], sample.relevant[sample.users]).mean())


def user_aucs(scorer: Scorer, held_out: HeldOut) -> tuple[list[int], list[float]]:
    """The users who have one, and theirs: findable items against those neither findable nor hidden."""
    users = np.flatnonzero(np.diff(held_out.findable.indptr))
    block = max(1, min(len(users), _SCORES_A_BLOCK // scorer.shape[1]))
    scored, values = [], []
    for start in range(0, len(users), block):
        chunk = users[start : start + block]
        scores = scorer.scores(chunk)
        if held_out.fallback is not None:
            scores = np.where(held_out.fallback.is_cold[chunk, None], held_out.fallback.popularity, scores)
        positive = held_out.findable[chunk].toarray()
        negative = ~(positive | held_out.hidden[chunk].toarray())
        negative &= True if held_out.allowed is None else held_out.allowed
        for row in np.flatnonzero(negative.any(axis=1)):
            scored.append(int(chunk[row]))
            values.append(metrics.auc(scores[row][positive[row]], scores[row][negative[row]]))
    return scored, values


def absolute_errors(scorer: Any, held_out: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """The user and the error of each test pair that is not hidden as a training pair."""
    pairs = held_out.values.tocoo()
    kept = ~held_out.hidden[pairs.row, pairs.col] if held_out.tally["overlap"] else np.ones(pairs.nnz, bool)
    if held_out.allowed is not None:
        kept &= held_out.allowed[pairs.col]
    users = pairs.row[kept]
    return users, np.abs(scorer.predict(users, pairs.col[kept]) - pairs.data[kept].astype(float))


def matrix_errors(scorer: Any, held_out: HeldOut, power: int) -> tuple[np.ndarray, np.ndarray]:
    """Each user's mean error on their 0/1 row of training and test items. Scores are clipped to it."""
    used, errors = held_out.hidden + held_out.findable, []
    for users in row_blocks(everyone := np.arange(scorer.shape[0]), scorer.shape[1]):
        errors.append((np.abs(scorer.scores(users).clip(0, 1) - used[users].toarray()) ** power).mean(1))
    return everyone, np.concatenate(errors)


def log_likelihood(scorer: FactorScorer, held_out: HeldOut) -> float:
    """Poisson, of the whole test matrix with its zeros, for each test pair.

    The test part is smaller than the training part, so rates are scaled to its total.
    """
    pairs = likings(held_out.values, held_out.like_threshold).tocoo()
    counts = pairs.data.astype(float)
    scale = counts.sum() / scorer.item_profiles().sum(dtype=float)
    rates = scale * scorer.predict(pairs.row, pairs.col).astype(float)
    return metrics.poisson_log_likelihood(counts, rates, counts.sum()) / len(counts)
