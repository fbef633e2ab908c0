"""One view of co-training: rows label their empty cells from the rows that they correlate with.

The user view and the item view are the same code, on a table and on its transpose.
"""

from typing import NamedTuple

import numpy as np

from probrec.sparse.blocks import row_blocks

# The states of a cell. A pending label is not seen until the view has labelled all its rows.
EMPTY, KNOWN, ADDED, PENDING = range(4)

MAX_CELLS_PER_BLOCK = 1 << 26
_MAX_ROWS_PER_BLOCK = 1 << 13
_TINY = np.float32(1e-30)
_OVERLAP_ROUNDING = 1e-3


class CoTrainSettings(NamedTuple):
    """As the models document them. The last three matter only with features or attributes."""

    order: str
    rule: str
    rounds: int
    overlap: int
    threshold: float
    shrinkage: float
    damping: float
    support: float
    label_weight: float
    feature_overlap: int = 0
    profile_count: float = 1.0
    feature_weight: float = 1.0

    @property
    def is_tuned(self) -> bool:
        return self.rule == "tuned"


class Cells(NamedTuple):
    """Rows × columns. Both views write to the same memory."""

    values: np.ndarray  # ratings or, under the tuned rule, what the bias model leaves of them. 0 if empty
    states: np.ndarray

    def transposed(self) -> "Cells":
        return Cells(self.values.T, self.states.T)


class _Block(NamedTuple):
    """Some rows of a view. The columns of their profiles, if any, follow those of the ratings."""

    means: np.ndarray | np.float32  # rows × 1
    weights: np.ndarray
    deviations: np.ndarray  # from the means, times the weights
    squares: np.ndarray  # of the deviations, times the weights


class View:
    def __init__(
        self,
        settings: CoTrainSettings,
        cells: Cells,
        features: np.ndarray | None,
        bounds: np.ndarray,
        is_centred: bool,
    ) -> None:
        """`features` is columns × features. A centred view averages deviations from means, and not values."""
        self._settings = settings
        self._cells = cells
        self._features = features
        self._bounds = bounds
        self._is_centred = is_centred

        n_rows, self._n_columns = cells.values.shape
        cells_per_block = min(MAX_CELLS_PER_BLOCK, _MAX_ROWS_PER_BLOCK * self._n_columns)
        blocks = row_blocks(np.arange(n_rows), self._n_columns, cells_per_block)
        self._slices = [slice(block[0], block[-1] + 1) for block in blocks]

    def add_labels(self) -> int:
        """Fill the empty cells that the neighbours support, all from the table as it was, and count them."""
        values, states = self._cells
        n_added = 0
        for rows in self._slices:
            is_empty = states[rows] == EMPTY
            if not is_empty.any():
                continue
            predictions, support = self._predict(rows)
            is_added = is_empty & (support > self._settings.support)
            np.copyto(values[rows], predictions, where=is_added)
            states[rows] += is_added * np.uint8(PENDING)
            n_added += int(np.count_nonzero(is_added))
        np.minimum(states, ADDED, out=states)  # the pending labels become added ones
        return n_added

    def _predict(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """For each cell of these rows: the neighbours' weighted mean, and the sum of their weights."""
        own = self._block(rows)
        sums = np.zeros((len(own.weights), self._n_columns), np.float32)
        support = np.zeros_like(sums)
        for other_rows in self._slices:
            other = own if other_rows == rows else self._block(other_rows)
            similarities = self._similarities(own, other)
            weights = other.weights[:, : self._n_columns]
            weighted = other.deviations[:, : self._n_columns]
            if not self._is_centred:
                weighted = weighted + weights * other.means
            sums += similarities @ weighted
            support += similarities @ weights

        predictions = sums / (support + (np.float32(self._settings.damping) + _TINY))
        if self._is_centred:
            predictions += own.means
        if not self._settings.is_tuned:
            predictions = predictions.clip(*self._bounds)
        return predictions, support

    def _block(self, rows: slice) -> _Block:
        values = np.ascontiguousarray(self._cells.values[rows])
        states = np.ascontiguousarray(self._cells.states[rows])
        weight_of_state = np.array([0, 1, self._settings.label_weight, 0], np.float32)
        weights = weight_of_state[states]
        means = self._means(values, weights)
        deviations = values - means

        if self._features is not None:
            profiles, profile_weights = self._profiles(values, weights, self._features)
            deviations = np.hstack([deviations, profiles - self._means(profiles, profile_weights)])
            weights = np.hstack([weights, profile_weights])
        weighted = weights * deviations
        return _Block(means, weights, weighted, weighted * deviations)

    def _profiles(
        self, values: np.ndarray, weights: np.ndarray, features: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows × features: a row's mean over the columns with that feature, shrunk to 0, and its weight."""
        sums = (weights * values) @ features
        counts = weights @ features
        prior_count = np.float32(self._settings.profile_count)
        divisors = counts + prior_count if self._settings.is_tuned else np.maximum(counts, prior_count)
        return sums / divisors, (counts > 0) * np.float32(self._settings.feature_weight)

    def _means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray | np.float32:
        if self._settings.is_tuned:  # what the bias model leaves is centred already
            return np.float32(0)
        means = np.vecdot(values, weights) / (weights.sum(1) + _TINY)
        return means[:, None]

    def _similarities(self, own: _Block, other: _Block) -> np.ndarray:
        """Own rows × other rows: the shrunk correlation of neighbours, and 0 for other pairs."""
        overlaps = own.weights @ other.weights.T
        similarities = _correlations(own, other)
        similarities *= (similarities > self._settings.threshold) & self._share_enough(own, other, overlaps)
        if self._settings.shrinkage:
            similarities *= overlaps / (overlaps + np.float32(self._settings.shrinkage))
        return similarities

    def _share_enough(self, own: _Block, other: _Block, overlaps: np.ndarray) -> np.ndarray:
        min_overlap = self._settings.overlap - _OVERLAP_ROUNDING
        if self._features is None:
            return overlaps > min_overlap
        own_features = np.sign(own.weights[:, self._n_columns :])
        other_features = np.sign(other.weights[:, self._n_columns :])
        shared_features = own_features @ other_features.T
        shared_ratings = overlaps - shared_features * np.float32(self._settings.feature_weight**2)
        return (shared_features >= self._settings.feature_overlap) & (shared_ratings > min_overlap)


def _correlations(own: _Block, other: _Block) -> np.ndarray:
    """Own rows × other rows, each over the columns that the two share. The large arrays are reused."""
    norms = own.squares @ other.weights.T
    norms = norms * (norms.T if own is other else own.weights @ other.squares.T)
    np.sqrt(norms, out=norms)
    norms += np.float32(1e-6)
    correlations = own.deviations @ other.deviations.T
    correlations /= norms
    return correlations
