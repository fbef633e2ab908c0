"""Weights for several models' scores, learned on held-out rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, special

from probrec.evaluation.metrics import ndcg
from probrec.evaluation.protocol import VALIDATION_USERS, HeldOut
from probrec.models.ensembles.scorers import standard_scores
from probrec.sparse.blocks import row_blocks

Round = tuple[Sequence[Any], HeldOut]  # the models, fitted without these rows

_CANDIDATES = 100
_LENGTH = 20  # twice the usual list, which halves the noise
_STEPS = (0.3, 0.15, 0.07)
_LEAST_GAIN = 3e-4  # of the score, for a move to count
_LEAST_WEIGHT = 0.02


def ranking_weights(rounds: Sequence[Round]) -> np.ndarray:
    """For the best nDCG of the summed standard scores.

    A softmax regression gives a start, unless one scorer alone beats it, and single weights are then nudged.
    """
    each = (_candidates(scorers, held_out.thin(VALIDATION_USERS)) for scorers, held_out in rounds)
    scores, hits, relevant = map(np.concatenate, zip(*each, strict=True))
    alone = np.eye(scores.shape[-1])

    def quality(weights: np.ndarray) -> float:
        order = np.argsort(scores @ -weights.astype(np.float32))[:, :_LENGTH]
        return float(ndcg(np.take_along_axis(hits, order, 1), relevant).mean())

    weights = max(*alone, _softmax_weights(scores, hits / np.sqrt(relevant)[:, None]), key=quality)
    best = quality(weights)
    for step in np.repeat(_STEPS, 2):
        for move in (*alone, *-alone):
            if (found := quality(weights + step * move)) > best * (1 + _LEAST_GAIN):
                weights, best = weights + step * move, found
    return _without_small(weights / np.abs(weights).sum())


def rating_weights(rounds: Sequence[Round]) -> np.ndarray:
    """Shares, for the least squared error of the mean prediction."""
    tests = [(scorers, held_out.values.tocoo()) for scorers, held_out in rounds]
    errors = np.hstack([[s.predict(x.row, x.col) - x.data for s in scorers] for scorers, x in tests]).T
    # With a last row that asks for a sum of 1, the least squares solution is in the right proportions.
    rows = np.vstack([errors / np.sqrt(len(errors)), np.ones(errors.shape[1])])
    weights = optimize.nnls(rows, np.append(np.zeros(len(errors)), 1))[0]
    weights = _without_small(weights / weights.sum())
    return weights / weights.sum()


def _without_small(weights: np.ndarray) -> np.ndarray:
    return np.where(np.abs(weights) < _LEAST_WEIGHT, 0, weights)


def _candidates(scorers: Sequence[Any], held_out: HeldOut) -> tuple[np.ndarray, ...]:
    """Users × candidates × scorers, which candidates are relevant, and how many items are."""
    n_items, scores, hits = scorers[0].shape[1], [], []
    for users in row_blocks(held_out.users, n_items):
        each = [standard_scores(scorer, users) for scorer in scorers]
        promise = each[0] + sum(each) / len(each)  # the first scorer is the best
        promise[held_out.hidden[users].nonzero()] = -np.inf
        best = np.argpartition(-promise, min(_CANDIDATES, n_items) - 1)[:, :_CANDIDATES]
        shown = np.isfinite(np.take_along_axis(promise, best, 1))  # others only fill a short list
        scores.append(np.stack([np.where(shown, np.take_along_axis(x, best, 1), -3) for x in each], -1))
        hits.append(np.take_along_axis(held_out.findable[users].toarray(), best, 1))
    return np.concatenate(scores), np.concatenate(hits), held_out.relevant[held_out.users]


def _softmax_weights(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(scores @ weights, axis=1)
        excess = np.exp(logs) * targets.sum(1, keepdims=True) - targets
        return weights @ weights / 2 - (targets * logs).sum(), weights + np.tensordot(excess, scores, 2)

    weights = optimize.minimize(loss, np.zeros(scores.shape[-1]), jac=True, method="L-BFGS-B").x
    return weights / (np.abs(weights).sum() + 1e-30)
