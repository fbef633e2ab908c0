"""Solving rows' ridge regressions exactly, in NumPy, for new users, updates and explanations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import sposv

from probrec.models.gaussian.scale import Scale
from probrec.serving.histories import Histories, PaddedRows
from probrec.sparse.ridge import Entries, count_entries, rating_entries

_ARRAYS_PER_ENTRY = 4  # about how many vectors of factors a block holds for each entry


class RowPrior(NamedTuple):
    """Independent Normals, by column of a row."""

    centre: np.ndarray
    precision: np.ndarray


class NormalEquations(NamedTuple):
    precision: np.ndarray  # … × columns × columns
    rhs: np.ndarray  # … × columns

    @classmethod
    def of_prior(cls, prior: RowPrior) -> Self:
        return cls(np.diag(prior.precision), prior.precision * prior.centre)


class Solution(NamedTuple):
    """Rows × columns."""

    mean: np.ndarray
    precision: np.ndarray  # of each number, given the others of its row


@dataclass(frozen=True)
class RowRegression(ABC):
    """One chain's regression of a user's values on the items' factors, or of an item's on the users'."""

    design: np.ndarray  # the other side's rows × columns
    of_empty_row: NormalEquations

    @abstractmethod
    def entries(self, rows: PaddedRows) -> Entries[np.ndarray]:
        """What the values of these rows add to their regressions."""

    def solve(self, histories: Histories) -> Solution:
        width = self.design.shape[1]
        means = np.empty((histories.n_users, width), np.float32)
        precisions = np.empty_like(means)
        for block in histories.padded(_ARRAYS_PER_ENTRY * width):
            precision, rhs = self._equations(block)
            precisions[block.rows] = precision.diagonal(0, 1, 2)
            for row in range(len(rhs)):
                # The transpose is the same symmetric matrix, in the order that LAPACK needs no copy of.
                _, rhs[row], _ = sposv(precision[row].T, rhs[row], overwrite_a=True)
            means[block.rows] = rhs
        return Solution(means, precisions)

    def contributions(self, history: sp.csr_array, target: int) -> np.ndarray:
        """What each entry of one row adds to its score of `target`, through the right-hand side."""
        (row,) = Histories.of(history).padded(1)
        (precision,) = self._equations(row).precision
        (weights,) = self.entries(row).rhs
        return weights * (self.design[history.indices] @ np.linalg.solve(precision, self.design[target]))

    def _equations(self, rows: PaddedRows) -> NormalEquations:
        entries = self.entries(rows)
        design = self.design.take(rows.columns, 0)  # rows × entries × columns
        precision = (design.mT * entries.precision[:, None]) @ design
        precision += self.of_empty_row.precision
        rhs = (entries.rhs[:, None] @ design)[:, 0] + self.of_empty_row.rhs
        return NormalEquations(precision, rhs)


@dataclass(frozen=True)
class CountRegression(RowRegression):
    """Of counts, where every unused pair is a zero."""

    confidence: float

    @classmethod
    def of(cls, factors: np.ndarray, prior: RowPrior, confidence: float) -> Self:
        precision, rhs = NormalEquations.of_prior(prior)
        with_zeros = NormalEquations(factors.T @ factors + precision, rhs)
        return cls(factors, with_zeros, confidence)

    def entries(self, rows: PaddedRows) -> Entries[np.ndarray]:
        counts = rows.values.astype(np.float32, copy=False)
        return count_entries(counts, rows.is_entry, self.confidence)


@dataclass(frozen=True)
class RatingRegression(RowRegression):
    """Of standardised ratings, less the other side's biases."""

    scale: Scale
    noise_precision: float
    other_biases: np.ndarray | None

    def entries(self, rows: PaddedRows) -> Entries[np.ndarray]:
        ratings = self.scale.standard(rows.values)
        if self.other_biases is not None:
            ratings -= self.other_biases[rows.columns]
        return rating_entries(ratings, self.noise_precision * rows.is_entry)

    def contributions(self, history: sp.csr_array, target: int) -> np.ndarray:
        """On the ratings' own scale."""
        return super().contributions(history, target) * self.scale.spread
