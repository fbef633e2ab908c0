"""BPR's factors of one side, with the other side frozen. It runs on the host, and draws nothing.

A row's problem is a logistic regression, which is convex. It takes Newton's direction from 0, and goes as far
along it as is best. Further steps fit a short history too closely, and give worse lists.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit

from probrec.serving.histories import Histories, PaddedRows
from probrec.serving.scorers import FactorScorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import entry_rows

_LINE_SEARCH_STEPS = 5
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)  # for a mean under a standard Normal
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
_TINY = 1e-12


class UserRegression:
    """A user prefers each used item to each unused one.

    At 0 the gradient and the Hessian need only two moments of the unused items, so no negatives are drawn.
    """

    def __init__(self, items: np.ndarray, precision: float) -> None:
        self._items = items
        self._precision = precision
        # In float64, as a user's own items are subtracted from these.
        exact = items.astype(float)
        self._total = exact.sum(0)
        self._gram = exact.T @ exact

    def solve(self, histories: Histories) -> np.ndarray:
        """Users × factors."""
        n_factors = self._items.shape[1]
        factors = np.empty((histories.n_users, n_factors), np.float32)
        for block in histories.padded(n_factors):
            factors[block.rows] = self._solve_block(block)
        return factors

    def _solve_block(self, block: PaddedRows) -> np.ndarray:
        n_unused = len(self._items) - block.is_entry.sum(1, dtype=float)
        is_compared = block.is_entry * (n_unused[:, None] > 0)
        used = self._items[block.columns] * is_compared[..., None].astype(float)  # users × entries × factors
        n_unused = np.maximum(n_unused, 1)
        unused_mean = (self._total - used.sum(1)) / n_unused[:, None]
        unused_covariance = (self._gram - used.mT @ used) / n_unused[:, None, None]
        unused_covariance -= unused_mean[:, :, None] * unused_mean[:, None]

        # At 0 every preference has the chance 1/2, so the slope 1/2 and the curvature 1/4.
        gaps = used - unused_mean[:, None] * is_compared[..., None]
        n_used = is_compared.sum(1)
        curvature = (gaps.mT @ gaps + n_used[:, None, None] * unused_covariance) / 4
        direction = _newton_direction(gaps.sum(1) / 2, curvature, self._precision)

        # Along that direction, the unused items' scores are taken to be Normal.
        variance = np.vecdot(direction, (unused_covariance @ direction[..., None])[..., 0])
        spread = np.sqrt(np.maximum(variance, 0))
        margins = gaps @ direction[..., None] - spread[:, None, None] * _NODES  # users × entries × nodes
        weights = is_compared[..., None] * _NODE_WEIGHTS
        flat = len(direction), margins.shape[1] * len(_NODES)
        return _line_search(direction, margins.reshape(flat), 0.0, weights.reshape(flat), self._precision)


class ItemRegression:
    """An item's users prefer it to an average item, and every other user prefers their own items to it.

    An average item scores 0, as the prior centres the items. A user's own items are taken to score alike.
    """

    def __init__(self, scorer: FactorScorer, values: sp.csr_array, precision: float) -> None:
        """`scorer` has one chain's factors, and `values` is users × items."""
        self._users = scorer.user_factors
        self._precision = precision
        n_users, n_items = values.shape
        owners = entry_rows(values)
        n_used = np.diff(values.indptr)
        upsets = expit(-scorer.predict(owners, values.indices))  # the chances of losing to a score of 0
        mean_upsets = np.bincount(owners, upsets, n_users) / np.maximum(n_used, 1)
        mean_upsets = mean_upsets.clip(_TINY, 1 - _TINY)

        # These two are by user: the score of their own items, and how often one meets a given unused item.
        self._own_scores = -logit(mean_upsets)
        self._meetings = n_used / np.maximum(n_items - n_used, 1)
        slopes = self._meetings * mean_upsets
        self._shared_gradient = -slopes @ self._users
        self._shared_curvature = (self._users.T * slopes * (1 - mean_upsets)) @ self._users

    def solve(self, users_of_items: sp.csr_array) -> np.ndarray:
        """Items × factors, from items × users."""
        n_items, n_users = users_of_items.shape
        n_factors = self._users.shape[1]
        factors = np.empty((n_items, n_factors))
        for block in Histories.of(users_of_items).padded(n_factors):
            users = self._users[block.columns] * block.is_entry[..., None]
            gradient = self._shared_gradient + users.sum(1) / 2
            curvature = self._shared_curvature + users.mT @ users / 4
            factors[block.rows] = _newton_direction(gradient, curvature, self._precision)

        for items in row_blocks(np.arange(n_items), n_users):
            is_used = users_of_items[items].toarray() != 0
            scores = factors[items] @ self._users.T
            margins = np.where(is_used, scores, -scores)
            offsets = np.where(is_used, 0, self._own_scores)
            weights = np.where(is_used, 1, self._meetings)
            factors[items] = _line_search(factors[items], margins, offsets, weights, self._precision)
        return factors.astype(np.float32)


def _newton_direction(gradient: np.ndarray, curvature: np.ndarray, precision: float) -> np.ndarray:
    """Rows × factors, from the log likelihood's gradient and negative Hessian at 0."""
    with_prior = curvature + precision * np.eye(gradient.shape[1])
    return np.linalg.solve(with_prior, gradient[..., None])[..., 0]


def _line_search(
    direction: np.ndarray,
    margins: np.ndarray,
    offsets: np.ndarray | float,
    weights: np.ndarray,
    precision: float,
) -> np.ndarray:
    """Each direction times the t that maximises Σ weights × log σ(offsets + t × margins) + log prior."""
    prior_curvature = precision * np.vecdot(direction, direction) + _TINY
    weighted_margins = weights * margins
    length = np.ones(len(direction))
    for _ in range(_LINE_SEARCH_STEPS):
        upsets = expit(-offsets - length[:, None] * margins)
        slope = np.vecdot(weighted_margins, upsets) - prior_curvature * length
        curvature = np.vecdot(weighted_margins * margins, upsets * (1 - upsets)) + prior_curvature
        # Where the loss is nearly straight, Newton's step would overshoot.
        length = np.clip(length + slope / curvature, length / 2, 2 * length)
    return length[:, None] * direction
