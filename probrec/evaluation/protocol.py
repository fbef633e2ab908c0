"""A scorer's figures on held-out rows. Every item is ranked, and no negatives are sampled."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from probrec.data.feedback import likings
from probrec.evaluation import metrics
from probrec.evaluation.held_out import HeldOut
from probrec.serving.ranking import top_lists
from probrec.serving.scorers import FactorScorer, Scorer
from probrec.sparse.blocks import row_blocks

VALIDATION_USERS = 4096
_SCORES_PER_BLOCK = 1 << 22


class Figures(NamedTuple):
    """Some numbers, and whose each is."""

    users: np.ndarray
    values: np.ndarray


class ListHits(NamedTuple):
    """A row for each of `HeldOut.users`."""

    items: np.ndarray  # their list, padded with −1
    hits: np.ndarray  # for each of the k places, whether it holds a relevant item


def list_hits(scorer: Scorer, held_out: HeldOut, k: int) -> ListHits:
    users = held_out.users
    chunks = top_lists(scorer, users, k, held_out.hidden, held_out.allowed, fallback=held_out.fallback)
    listed = np.concatenate([lists.items for lists in chunks])

    n_items = scorer.shape[1]
    findable = held_out.findable.tocoo()
    findable_keys = findable.row.astype(np.int64) * n_items + findable.col
    listed_keys = users[:, None] * n_items + listed
    is_findable = pd.Index(listed_keys.ravel()).isin(findable_keys).reshape(listed.shape)
    hits = np.zeros((len(users), k), bool)
    hits[:, : listed.shape[1]] = is_findable & (listed >= 0)
    return ListHits(listed, hits)


def validation_score(scorer: Scorer, held_out: HeldOut, of_ratings: bool) -> float:
    """Higher is better: minus the RMSE, or nDCG@10 on a sample of the users."""
    if of_ratings:
        held_out.check_is_unseen()
        errors = absolute_errors(scorer, held_out).values
        return -float(np.sqrt(np.square(errors).mean()))
    sample = held_out.thin(VALIDATION_USERS)
    hits = list_hits(scorer, sample, 10).hits
    return float(metrics.ndcg(hits, sample.relevant[sample.users]).mean())


def user_aucs(scorer: Scorer, held_out: HeldOut) -> Figures:
    """Findable items against those neither findable nor hidden, for the users who have both."""
    users = np.flatnonzero(np.diff(held_out.findable.indptr))
    scored = []
    aucs = []
    for block in row_blocks(users, scorer.shape[1], _SCORES_PER_BLOCK) if len(users) else ():
        scores = scorer.scores(block)
        if held_out.fallback is not None:
            scores = np.where(held_out.fallback.is_cold[block, None], held_out.fallback.popularity, scores)
        is_positive = held_out.findable[block].toarray()
        is_negative = ~(is_positive | held_out.hidden[block].toarray())
        if held_out.allowed is not None:
            is_negative &= held_out.allowed
        for row in np.flatnonzero(is_negative.any(axis=1)):
            scored.append(block[row])
            aucs.append(metrics.auc(scores[row][is_positive[row]], scores[row][is_negative[row]]))
    return Figures(np.array(scored, int), np.array(aucs))


def absolute_errors(scorer: Scorer, held_out: HeldOut) -> Figures:
    """Of each test pair that is not hidden as a training pair."""
    pairs = held_out.values.tocoo()
    is_scored = np.ones(pairs.nnz, bool)
    if held_out.left_out.overlap:
        is_scored &= ~held_out.hidden[pairs.row, pairs.col]
    if held_out.allowed is not None:
        is_scored &= held_out.allowed[pairs.col]
    users = pairs.row[is_scored]
    predictions = scorer.predict(users, pairs.col[is_scored])
    return Figures(users, np.abs(predictions - pairs.data[is_scored].astype(float)))


def matrix_errors(scorer: Scorer, held_out: HeldOut, power: int) -> Figures:
    """Each user's mean error on their 0/1 row of training and test items. Scores are clipped to it."""
    n_users, n_items = scorer.shape
    used = held_out.hidden + held_out.findable
    users = np.arange(n_users)
    means = []
    for block in row_blocks(users, n_items):
        errors = np.abs(scorer.scores(block).clip(0, 1) - used[block].toarray())
        means.append((errors**power).mean(1))
    return Figures(users, np.concatenate(means))


def log_likelihood(scorer: Scorer, held_out: HeldOut) -> float:
    """Poisson, of the whole test matrix with its zeros, for each test pair.

    The test part is smaller than the training part, so rates are scaled to its total.
    """
    assert isinstance(scorer, FactorScorer), "expected counts are a product of factors"
    pairs = likings(held_out.values, held_out.like_threshold).tocoo()
    counts = pairs.data.astype(float)
    scale = counts.sum() / scorer.item_profiles().sum(dtype=float)
    rates = scale * scorer.pair_scores(pairs.row, pairs.col).astype(float)
    return metrics.poisson_log_likelihood(counts, rates, counts.sum()) / len(counts)
