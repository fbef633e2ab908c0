"""EASE in closed form, by inverting the Gram matrix of the smaller side.

With X the users × items matrix of 0s and 1s, and P = (XᵀX + λ)⁻¹, the scores are X − X P / diag P.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from probrec.errors import InputError, NumericalError
from probrec.memory import check_memory
from probrec.serving.scorers import ProductScorer
from probrec.sparse.blocks import row_blocks

MAX_SMALLER_SIDE = 50_000
_BYTES_PER_ENTRY = 8  # of the inverse: a float32, and its copy while the model is saved


def ease_scorer(used: sp.csr_array, regularization: float) -> ProductScorer:
    n_users, n_items = used.shape
    _check_size(n_users, n_items)
    if n_items <= n_users:
        return _primal(used, regularization)
    return _dual(used, regularization)


def _check_size(n_users: int, n_items: int) -> None:
    smaller_side = min(n_users, n_items)
    what = f"ease on {n_users:,} users and {n_items:,} items"
    advice = "Use wmf or item-knn."
    check_memory(_BYTES_PER_ENTRY * smaller_side**2, what, advice)
    if smaller_side > MAX_SMALLER_SIDE:
        raise InputError(f"{what} is past its limit of {MAX_SMALLER_SIDE:,} on the smaller side. {advice}")


def _primal(used: sp.csr_array, regularization: float) -> ProductScorer:
    """The scores as X B, where B = I − P / diag P is items × items."""
    weights = _inverse_gram(used.T.tocsr(), used, regularization)
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return ProductScorer(used, weights)


def _dual(used: sp.csr_array, regularization: float) -> ProductScorer:
    """The scores as X − K X / diag P, where K = (XXᵀ + λ)⁻¹ is users × users, since X P = K X."""
    n_users, n_items = used.shape
    by_item = used.T.tocsr()
    inverse = _inverse_gram(used, by_item, regularization)

    # By Woodbury's identity, P = (I − Xᵀ K X) / λ.
    leverages = []
    for block in row_blocks(np.arange(n_items), n_users):
        items = by_item[block]
        leverages.append(items.multiply(items @ inverse).sum(axis=1))
    diagonal = (1 - np.concatenate(leverages)) / np.float32(regularization)
    return ProductScorer(inverse, used.multiply(-1 / diagonal).tocsr(), added=used)


def _inverse_gram(rows: sp.csr_array, transposed: sp.csr_array, regularization: float) -> np.ndarray:
    """(rows rowsᵀ + regularization)⁻¹, in the memory of one such matrix."""
    size = rows.shape[0]
    blocks = row_blocks(np.arange(size), size)
    gram = np.empty((size, size), np.float32)
    for block in blocks:
        gram[block] = (rows[block] @ transposed).toarray()
    gram[np.diag_indices(size)] += regularization

    # LAPACK works in place only on columns that are contiguous, as those of the transpose are.
    cholesky, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise NumericalError(f"A regularization of {regularization:g} is too small for float32. Raise it.")
    upper, _ = lapack.spotri(cholesky, overwrite_c=True)

    # LAPACK fills one triangle, which is mirrored a block at a time.
    inverse = upper.T
    for block in blocks:
        start = block[0]
        stop = block[-1] + 1
        inverse[start:stop, start:] += np.tril(inverse[start:, start:stop], -1).T
    return inverse
