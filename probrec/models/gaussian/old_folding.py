"""New users and new rows for the Gaussian models, where a row is a ridge regression on the other side."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import sposv

from probrec.models.gaussian.mf import Scale
from probrec.serving.histories import padded
from probrec.serving.posterior import Normal, Point, Posterior

_LEAST_GROWTH = {"user": 0.03, "item": 0.1}  # of a row's entries, for an update to solve it again


@dataclass(frozen=True)
class Ridge:
    """One chain's regression of a side's rows."""

    other: np.ndarray
    curvature: np.ndarray  # of a row with no entries
    pull: Any  # likewise
    confidence: float | None = None  # if the values are counts
    scale: Scale | None = None  # if they are ratings
    offsets: Any = None  # the other side's biases
    noise_precision: float = 1.0

    def terms(self, columns: np.ndarray, values: np.ndarray, is_entry: Any) -> tuple[np.ndarray, np.ndarray]:
        """What each entry adds to the curvature and to the pull, as multiples of z zᵀ and z."""
        if self.scale is None:
            return (weights := np.float32(self.confidence) * values), weights + is_entry
        weights = is_entry * np.float32(self.noise_precision)
        return weights, weights * (
            self.scale.standard(values) - (0 if self.offsets is None else self.offsets[columns])
        )

    def solve(self, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row, and the precision of each of its entries given the others."""
        width = self.other.shape[1]
        means, precisions = np.empty((2, len(values.indptr) - 1, width), np.float32)
        for rows, columns, numbers, is_entry in padded(values, width * 4):
            curvature, pull, _ = self.equations(columns, numbers, is_entry)
            precisions[rows] = curvature.diagonal(0, 1, 2)
            for row in range(len(pull)):
                pull[row] = sposv(curvature[row].T, pull[row], overwrite_a=True)[1]
            means[rows] = pull
        return means, precisions

    def contributions(self, columns: np.ndarray, values: np.ndarray, target: int) -> np.ndarray:
        """What each entry of one row adds to its score of `target`."""
        curvature, _, targets = self.equations(
            columns[None], values[None], np.ones((1, len(values)), np.float32)
        )
        parts = targets[0] * (self.other[columns] @ np.linalg.solve(curvature[0], self.other[target]))
        return parts * (self.scale.spread if self.scale else 1)

    def equations(self, columns: np.ndarray, values: np.ndarray, is_entry: Any) -> tuple[Any, Any, Any]:
        z, (weights, targets) = self.other.take(columns, 0), self.terms(columns, values, is_entry)
        return (
            (z.mT * weights[:, None]) @ z + self.curvature,
            (targets[:, None] @ z)[:, 0] + self.pull,
            targets,
        )


class RidgeFolder:
    """For WMF, MF, the bias model and ConvMF."""

    def __init__(self, model: Any, posterior: Posterior) -> None:
        self.model, self.posterior = model.as_mf() if hasattr(model, "as_mf") else model, posterior
        self._kinds = [kind for kind in ("factors", "bias") if f"user_{kind}" in posterior]

    @cached_property
    def of_users(self) -> list[Ridge]:
        return self._ridges("user", self.posterior)

    def _ridges(self, side: str, posterior: Posterior) -> list[Ridge]:
        other_side, ridges = "item" if side == "user" else "user", []
        for chain, other in enumerate(self._joined(posterior, other_side, "mean")):
            precisions, centres = (
                np.concatenate(x)
                for x in zip(*(self._prior(side, kind, chain) for kind in self._kinds), strict=True)
            )
            prior = np.diag(precisions), precisions * centres
            if "ratings.scale" not in posterior:
                ridges.append(Ridge(other, other.T @ other + prior[0], prior[1], self.model.confidence))
                continue
            offsets, noise = (
                None,
                posterior["noise_precision"].mean[chain] if "noise_precision" in posterior else 1,
            )
            if "bias" in self._kinds:
                offsets, other[:, -1] = other[:, -1].copy(), 1
            ridges.append(
                Ridge(other, *prior, None, Scale(*posterior["ratings.scale"].mean[0, :2]), offsets, noise)
            )
        return ridges

    def _prior(self, side: str, kind: str, chain: int) -> tuple[np.ndarray, np.ndarray]:
        site = f"{side}_{kind}"
        if f"{site}_centre" in self.posterior:
            return self.posterior[f"{site}_precision"].mean[chain], self.posterior[f"{site}_centre"].mean[
                chain
            ]
        names = "bias_regularization" if kind == "bias" else f"{side}_regularization", "regularization"
        precision = next(getattr(self.model, name) for name in names if hasattr(self.model, name))
        return np.full(width := self.posterior[site].shape[2], precision, np.float32), np.zeros(
            width, np.float32
        )

    def _joined(self, posterior: Posterior, side: str, field: str) -> np.ndarray:
        return np.concatenate([getattr(posterior[f"{side}_{kind}"], field) for kind in self._kinds], axis=2)

    def _solved(self, side: str, ridges: list[Ridge], values: Any) -> Posterior:
        means, precisions = map(np.array, zip(*(ridge.solve(values) for ridge in ridges), strict=True))
        columns = {"factors": slice(means.shape[2] - ("bias" in self._kinds)), "bias": slice(-1, None)}
        is_point = "noise_precision" not in self.posterior
        return {
            f"{side}_{kind}": Point(means[..., columns[kind]])
            if is_point
            else Normal(means[..., columns[kind]], precisions[..., columns[kind]] ** -0.5)
            for kind in self._kinds
        }

    def fold(self, values: Any) -> Posterior:
        return self._solved("user", self.of_users, values)

    def means(self, values: Any) -> np.ndarray:
        return np.array([ridge.solve(values)[0] for ridge in self.of_users])

    def absorb(self, old: sp.csr_array, merged: sp.csr_array, changed: sp.csr_array) -> Posterior:
        """Solve again the rows that have changed enough. ConvMF's items stay with their text."""
        posterior, sizes = dict(self.posterior), dict(zip(("user", "item"), old.shape, strict=True))
        for side, size in sizes.items():
            for site in (f"{side}_{kind}" for kind in self._kinds):
                posterior[site] = posterior[site].padded(size)
        sides = [("user", old, merged, changed), ("item", old.T.tocsr(), merged.T.tocsr(), changed.T.tocsr())]
        for side, before, after, added in sides[: 1 if hasattr(self.model, "encoder") else 2]:
            lengths = np.diff(before.indptr)
            rows = np.flatnonzero(np.diff(added.indptr) > _LEAST_GROWTH[side] * lengths)
            rows = np.union1d(
                rows, np.arange(self.posterior[f"{side}_{self._kinds[0]}"].shape[1], sizes[side])
            )
            for site, q in self._solved(side, self._ridges(side, posterior), after[rows]).items():
                for array, part in zip(vars(posterior[site]).values(), vars(q).values(), strict=True):
                    array[:, rows] = part
        return posterior
