"""Metrics as plain functions of arrays.

The ranking metrics take `hits`, users × k, true where that place of a user's list holds a relevant item,
and `relevant`, each user's number of relevant items. They return one value a user.
"""

import numpy as np
from scipy.special import gammaln, xlogy


def precision(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    return hits.mean(axis=1)


def recall(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    return hits.sum(axis=1) / relevant


def hit_rate(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    return np.max(hits, axis=1).astype(float)


def ndcg(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Against the ideal list, cut at k."""
    k = hits.shape[1]
    gains = 1 / np.log2(np.arange(2, k + 2))
    ideal = np.cumsum(gains)[np.minimum(relevant, k) - 1]
    return hits @ gains / ideal


def average_precision(hits: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """The precisions at each hit, summed and divided by the most hits possible."""
    k = hits.shape[1]
    precisions = np.cumsum(hits, axis=1) / np.arange(1, k + 1)
    return (hits * precisions).sum(axis=1) / np.minimum(relevant, k)


RANKING = {
    "precision": precision,
    "recall": recall,
    "ndcg": ndcg,
    "map": average_precision,
    "hit_rate": hit_rate,
}


def auc(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """The share of (positive, negative) pairs in the right order, ties counting half."""
    ordered = np.sort(negative_scores)
    below = np.searchsorted(ordered, positive_scores, "left")
    below_or_tied = np.searchsorted(ordered, positive_scores, "right")
    return float((below + below_or_tied).mean() / (2 * len(ordered)))


def coverage(listed: np.ndarray, n_items: int) -> float:
    """The share of items on at least one list. Indices below 0 are padding."""
    return len(np.unique(listed[listed >= 0])) / n_items


def poisson_log_likelihood(counts: np.ndarray, rates: np.ndarray, total_rate: float) -> float:
    """Of a whole matrix, from its non-zeros, their rates, and the sum of all its rates."""
    return float((xlogy(counts, rates) - gammaln(counts + 1)).sum() - total_rate)


def mae(truth: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.abs(truth - predictions).mean())


def rmse(truth: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.sqrt(np.square(truth - predictions).mean()))
