"""Co-training's rounds. One view serves both sides: the item view is the same code on the transpose."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.errors import InputError
from probrec.memory import check_memory
from probrec.serving.host_scorers import TableScorer
from probrec.serving.scorers import RatingScorer
from probrec.sparse.blocks import row_blocks

MOST_CELLS = 10**9
_EMPTY, _KNOWN, _ADDED, _PENDING = range(4)  # a pending label is not seen until its half-round ends
_CELLS_A_BLOCK, _ROWS_A_BLOCK = 1 << 26, 1 << 13
_TINY = np.float32(1e-30)


def check_size(shape: tuple[int, int]) -> None:
    what, instead = f"Co-training on {shape[0]:,} users and {shape[1]:,} items", "Use mf or item-knn."
    if (cells := shape[0] * shape[1]) > MOST_CELLS:
        raise InputError(f"{what} is past its limit of {MOST_CELLS:,} cells. {instead}")
    check_memory(10 * cells + 48 * min(max(shape) ** 2, _CELLS_A_BLOCK), what, instead)


def profile_means(sums: np.ndarray, counts: np.ndarray, centres: Any, theta: float) -> np.ndarray:
    """Each row's mean over the columns that carry a label, shrunk toward its centre."""
    return (sums + np.float32(theta) * centres) / (counts + np.float32(theta))


def cotrain(
    model: Any,
    ratings: sp.csr_array,
    fallback: RatingScorer,
    features: sp.csr_array | None,
    attributes: sp.csr_array | None,
) -> tuple[TableScorer, str]:
    """The filled table, and a note. `fallback` is the bias model; labels are by item and by user."""
    users, items = np.flatnonzero(np.diff(ratings.indptr)), np.unique(ratings.indices)
    table, known = fallback.scores(np.arange(ratings.shape[0])), ratings[users][:, items].tocoo()
    cells = users[known.row], items[known.col]
    values, states = np.zeros(known.shape, np.float32), np.zeros(known.shape, np.uint8)
    values[known.coords], states[known.coords] = known.data - table[cells] * (model.rule == "tuned"), _KNOWN

    features, attributes = (
        None if x is None else x[rows].toarray() for x, rows in ((features, items), (attributes, users))
    )
    bounds = fallback.bounds if model.rule == "thesis" else None
    views = [
        _View(model, values, states, features, True, bounds),
        _View(model, values.T, states.T, attributes, False, bounds),
    ]
    added: list[int] = []
    while len(added) < model.rounds and all(added):
        added.append(sum(view.label() for view in views[:: 1 if model.order == "user-item" else -1]))

    labelled = np.zeros(table.shape, bool)
    for block in row_blocks(np.arange(len(users)), len(items)):
        part = np.ix_(users[block], items)
        labelled[part] = states[block] != _EMPTY
        table[part] = values[block] + table[part] * ((model.rule == "tuned") | (states[block] == _EMPTY))
    table[cells] = known.data
    share = sum(added) / max(values.size - known.nnz, 1)
    note = f"{len(added)} rounds labelled {share:.1%} of the empty cells, and the bias model has the rest"
    assert fallback.bounds is not None
    return TableScorer(table, np.packbits(labelled, axis=1), fallback.bounds), note


class _Rows(NamedTuple):
    """A block of a view. The columns of the profile, if any, follow those of the ratings."""

    means: Any
    weights: np.ndarray
    centred: np.ndarray  # times the weights
    squares: np.ndarray  # likewise


class _View:
    def __init__(
        self, model: Any, values: np.ndarray, states: np.ndarray, labels: Any, is_centred: bool, bounds: Any
    ) -> None:
        self.model, self.values, self.states, self.labels, self.bounds = model, values, states, labels, bounds
        self._is_centred, (rows, self._width) = is_centred, values.shape
        self._blocks = row_blocks(
            np.arange(rows), self._width, min(_CELLS_A_BLOCK, _ROWS_A_BLOCK * self._width)
        )

    def label(self) -> int:
        """Fill the empty cells that the neighbours support, all from the table as it was. How many?"""
        model, count, blocks = self.model, 0, [slice(block[0], block[-1] + 1) for block in self._blocks]
        for block in blocks:
            if not (empty := self.states[block] == _EMPTY).any():
                continue
            own, (sums, support) = self._rows(block), np.zeros((2, *empty.shape), np.float32)
            for other_block in blocks:
                other = own if other_block == block else self._rows(other_block)
                closeness = self._closeness(own, other)
                weights, centred = other.weights[:, : self._width], other.centred[:, : self._width]
                sums += closeness @ (centred if self._is_centred else centred + weights * other.means)
                support += closeness @ weights
            labels = sums / (support + (np.float32(model.damping) + _TINY)) + own.means * self._is_centred
            empty &= support > model.support
            np.copyto(
                self.values[block], labels if self.bounds is None else labels.clip(*self.bounds), where=empty
            )
            self.states[block] += empty * np.uint8(_PENDING)
            count += int(np.count_nonzero(empty))
        np.minimum(self.states, _ADDED, out=self.states)
        return count

    def _rows(self, block: slice) -> _Rows:
        model, values = self.model, np.ascontiguousarray(self.values[block])
        weights = np.array([0, 1, model.label_weight, 0], np.float32)[
            np.ascontiguousarray(self.states[block])
        ]
        means, profile = self._means(values, weights), None
        if self.labels is not None:
            sums, counts = (weights * values) @ self.labels, weights @ self.labels
            present = (counts > 0) * np.float32(model.feature_weight)
            if model.rule == "thesis":
                profile = sums / np.maximum(counts, np.float32(model.profile_count))
            else:
                profile = profile_means(sums, counts, 0, model.profile_count)
        centred = values - means
        if profile is not None:
            centred = np.hstack([centred, profile - self._means(profile, present)])
            weights = np.hstack([weights, present])
        weighted = weights * centred
        return _Rows(means, weights, weighted, weighted * centred)

    def _means(self, values: np.ndarray, weights: np.ndarray) -> Any:
        """What the bias model leaves is centred already."""
        if self.model.rule == "tuned":
            return np.float32(0)
        return (np.vecdot(values, weights) / (weights.sum(1) + _TINY))[:, None]

    def _closeness(self, own: _Rows, other: _Rows) -> np.ndarray:
        """The correlations of neighbours, and 0 for other pairs."""
        model, shared = self.model, own.weights @ other.weights.T
        spread = own.squares @ other.weights.T
        spread = spread * (spread.T if own is other else own.weights @ other.squares.T)
        closeness = own.centred @ other.centred.T
        closeness /= np.sqrt(spread, out=spread) + np.float32(1e-6)
        is_near = closeness > model.threshold
        if self.labels is None:
            is_near &= shared > model.overlap - 1e-3
        else:
            entries = np.sign(own.weights[:, self._width :]) @ np.sign(other.weights[:, self._width :]).T
            is_near &= entries >= model.feature_overlap
            is_near &= shared - entries * np.float32(model.feature_weight**2) > model.overlap - 1e-3
        closeness *= is_near
        if model.shrinkage:
            closeness *= shared / (shared + np.float32(model.shrinkage))
        return closeness
