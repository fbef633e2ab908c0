"""Picking negative items by their scores, for negLDA's fit and for its new users. It loads no JAX."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from probrec.sparse.blocks import row_blocks
from probrec.sparse.csr import as_ones

_SCORES_PER_BLOCK = 1 << 25

# From some users to a new array of those users × items. The items with the lowest scores are picked.
Scores = Callable[[np.ndarray], np.ndarray]


def lowest_unused(
    scores_of: Scores, values: sp.csr_array, negatives_per_item: float, rng: np.random.Generator
) -> sp.csr_array:
    """Each user's unused items with the lowest scores, up to half of them. Users are taken in blocks."""
    n_users, n_items = values.shape
    n_used = np.diff(values.indptr)
    half_of_unused = (n_items - n_used) // 2
    n_wanted = np.minimum(np.ceil(negatives_per_item * n_used), half_of_unused).astype(int)
    blocks = []
    for users in row_blocks(np.arange(n_users), n_items, _SCORES_PER_BLOCK):
        scores = scores_of(users)
        scores[as_ones(values[users]).nonzero()] = np.inf
        blocks.append(_lowest(scores, n_wanted[users], rng))
    return sp.vstack(blocks, format="csr")


def _lowest(scores: np.ndarray, n_wanted: np.ndarray, rng: np.random.Generator) -> sp.csr_array:
    """1 at the lowest `n_wanted` scores of each row."""
    shuffled = rng.permutation(scores.shape[1])  # so that ties fall at random
    columns = []
    for row, count in zip(scores, n_wanted, strict=True):
        places = np.argpartition(row[shuffled], count)[:count]
        columns.append(shuffled[places])
    indptr = np.append(0, np.cumsum(n_wanted))
    ones = np.ones(indptr[-1], np.float32)
    return sp.csr_array((ones, np.concatenate(columns), indptr), scores.shape)


def waiting_times(rates: np.ndarray, rng: np.random.Generator, users: np.ndarray) -> np.ndarray:
    """The first items to arrive are a sample without replacement, with chances in proportion to `rates`."""
    return rng.standard_exponential((len(users), len(rates)), np.float32) / rates
