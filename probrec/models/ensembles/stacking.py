"""Weights for several models' scores, learned on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from probrec.evaluation.held_out import HeldOut
from probrec.evaluation.metrics import ndcg
from probrec.evaluation.protocol import VALIDATION_USERS
from probrec.models.ensembles.scorers import standard_scores
from probrec.serving.scorers import Scorer
from probrec.sparse.blocks import row_blocks

_CANDIDATES = 100  # a user
_LIST_LENGTH = 20  # twice the usual list, which halves the noise
_STEP_SIZES = (0.3, 0.3, 0.15, 0.15, 0.07, 0.07)
_MIN_GAIN = 3e-4  # of the score, for a move to count
_MIN_WEIGHT = 0.02
_FILLER_SCORE = -3.0  # of the hidden items that fill up a short list of candidates


class Round(NamedTuple):
    scorers: Sequence[Scorer]  # fitted without the held-out rows
    held_out: HeldOut


class _Candidates(NamedTuple):
    scores: np.ndarray  # users × candidates × scorers
    hits: np.ndarray  # users × candidates
    relevant: np.ndarray  # by user


def ranking_weights(rounds: Sequence[Round]) -> np.ndarray:
    """For the best nDCG of the summed standard scores.

    A softmax regression gives a start, unless one scorer alone beats it, and single weights are then nudged.
    """
    each_round = [_candidates(scorers, held_out.thin(VALIDATION_USERS)) for scorers, held_out in rounds]
    scores, hits, relevant = map(np.concatenate, zip(*each_round, strict=True))

    def quality(weights: np.ndarray) -> float:
        lists = np.argsort(scores @ -weights.astype(np.float32))[:, :_LIST_LENGTH]
        return float(ndcg(np.take_along_axis(hits, lists, 1), relevant).mean())

    each_alone = np.eye(scores.shape[-1])
    regression = _softmax_weights(scores, hits / np.sqrt(relevant)[:, None])
    weights = max(*each_alone, regression, key=quality)
    best_quality = quality(weights)
    for step_size in _STEP_SIZES:
        for direction in (*each_alone, *-each_alone):
            moved = weights + step_size * direction
            moved_quality = quality(moved)
            if moved_quality > best_quality * (1 + _MIN_GAIN):
                weights = moved
                best_quality = moved_quality
    return _without_small(weights / np.abs(weights).sum())


def rating_weights(rounds: Sequence[Round]) -> np.ndarray:
    """Shares, for the least squared error of the mean prediction."""
    errors = np.vstack([_errors(scorers, held_out) for scorers, held_out in rounds])
    n_pairs, n_scorers = errors.shape
    # With a last row that asks for a sum of 1, the least squares solution is in the right proportions.
    design = np.vstack([errors / np.sqrt(n_pairs), np.ones(n_scorers)])
    targets = np.append(np.zeros(n_pairs), 1)
    weights, _ = optimize.nnls(design, targets)
    weights = _without_small(weights / weights.sum())
    return weights / weights.sum()


def _errors(scorers: Sequence[Scorer], held_out: HeldOut) -> np.ndarray:
    """Pairs × scorers."""
    pairs = held_out.values.tocoo()
    return np.stack([scorer.predict(pairs.row, pairs.col) - pairs.data for scorer in scorers], axis=1)


def _without_small(weights: np.ndarray) -> np.ndarray:
    return np.where(np.abs(weights) < _MIN_WEIGHT, 0, weights)


def _candidates(scorers: Sequence[Scorer], held_out: HeldOut) -> _Candidates:
    """Each user's most promising items. The first scorer is the best, and weighs as much as all together."""
    n_items = scorers[0].shape[1]
    scores = []
    hits = []
    for users in row_blocks(held_out.users, n_items):
        by_scorer = [standard_scores(scorer, users) for scorer in scorers]
        promise = by_scorer[0] + sum(by_scorer) / len(by_scorer)
        promise[held_out.hidden[users].nonzero()] = -np.inf
        candidates = np.argpartition(-promise, min(_CANDIDATES, n_items) - 1)[:, :_CANDIDATES]
        is_shown = np.isfinite(np.take_along_axis(promise, candidates, 1))
        picked = np.stack([np.take_along_axis(own, candidates, 1) for own in by_scorer], axis=-1)
        scores.append(np.where(is_shown[..., None], picked, _FILLER_SCORE))
        hits.append(np.take_along_axis(held_out.findable[users].toarray(), candidates, 1))
    return _Candidates(np.concatenate(scores), np.concatenate(hits), held_out.relevant[held_out.users])


def _softmax_weights(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_shares = special.log_softmax(scores @ weights, axis=1)
        loss = weights @ weights / 2 - (targets * log_shares).sum()
        residuals = np.exp(log_shares) * targets.sum(1, keepdims=True) - targets
        return loss, weights + np.tensordot(residuals, scores, 2)

    weights = optimize.minimize(loss_and_gradient, np.zeros(scores.shape[-1]), jac=True, method="L-BFGS-B").x
    return weights / (np.abs(weights).sum() + 1e-30)
