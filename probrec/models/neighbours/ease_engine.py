"""The models that are computed in one go: popularity, EASE and the nearest neighbours."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from probrec.data.interactions import Interactions
from probrec.errors import InputError, NumericalError
from probrec.memory import check_memory
from probrec.models import EASE, ItemKNN, Popular, UserKNN
from probrec.models.neighbours.knn_engine import knn_scorer
from probrec.serving.host_scorers import ProductScorer
from probrec.serving.scorers import FactorScorer
from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones

MOST_EASE_ROWS = 50_000


def direct_scorer(model: Any, data: Interactions) -> Any:
    used = as_ones(data.matrix)
    if isinstance(model, Popular):
        shares = used.sum(axis=0)[:, None] / np.float32(used.shape[0])
        return FactorScorer(np.ones((used.shape[0], 1), np.float32), shares)
    return _ease(used, model.regularization) if isinstance(model, EASE) else knn_scorer(model, data)


def rough_seconds(model: Any, values: sp.csr_array) -> float:
    """For those whose time grows faster than the data, on a core or two."""
    if isinstance(model, EASE):
        return min(values.shape) ** 3 / 5e10
    if isinstance(model, ItemKNN | UserKNN):
        shared = np.bincount(values.indices) if isinstance(model, UserKNN) else np.diff(values.indptr)
        return float(np.square(shared, dtype=float).sum() / 1e8)
    return 0.0


def _ease(used: sp.csr_array, ridge: Any) -> ProductScorer:
    """With P = (XᵀX + λ)⁻¹, the scores are X − X P / diag P. With fewer users, X P = (XXᵀ + λ)⁻¹ X."""
    size, by_item = min(used.shape), used.T.tocsr()
    what, instead = f"ease on {used.shape[0]:,} users and {used.shape[1]:,} items", "Use wmf or item-knn."
    check_memory(8 * size**2, what, instead)  # saving takes a copy
    if size > MOST_EASE_ROWS:
        raise InputError(f"{what} is past its limit of {MOST_EASE_ROWS:,} on the smaller side. {instead}")
    if used.shape[1] == size:
        weights = _ridge_inverse(by_item, used, ridge)
        weights /= -weights.diagonal().copy()
        np.fill_diagonal(weights, 0)
        return ProductScorer(used, weights)
    inverse = _ridge_inverse(used, by_item, ridge)
    blocks = (by_item[block] for block in row_blocks(np.arange(used.shape[1]), size))
    diagonal = (
        1 - np.concatenate([rows.multiply(rows @ inverse).sum(axis=1) for rows in blocks])
    ) / np.float32(ridge)
    return ProductScorer(inverse, used.multiply(-1 / diagonal).tocsr(), used)


def _ridge_inverse(rows: sp.csr_array, transposed: sp.csr_array, ridge: float) -> np.ndarray:
    """(rows rowsᵀ + ridge)⁻¹, in the memory of one such matrix."""
    size = rows.shape[0]
    matrix, blocks = np.empty((size, size), np.float32), row_blocks(np.arange(size), size)
    for block in blocks:
        matrix[block] = (rows[block] @ transposed).toarray()
    matrix[np.diag_indices(size)] += ridge
    root, failed = lapack.spotrf(matrix.T, overwrite_a=True)
    if failed:
        raise NumericalError(f"A regularization of {ridge:g} is too small for float32. Raise it.")
    lower = lapack.spotri(root, overwrite_c=True)[0].T
    for block in blocks:
        start, stop = block[0], block[-1] + 1
        lower[start:stop, start:] += np.tril(lower[start:, start:stop], -1).T
    return lower
