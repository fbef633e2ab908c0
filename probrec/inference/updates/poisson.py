"""The Poisson update: each count is shared out among the factors, and a factor's shape gains its shares.

The count of the pair (n, m) gives factor k a share in proportion to weights[n, k] × other[m, k]. So

    shape[n, k] = prior shape + weights[n, k] × Σ_m count[n, m] / rate[n, m] × other[m, k]

where rate[n, m] = weights[n] · other[m]. That sum over m is the "ratio sum". An engine takes it over tiles
on the device, by `ratio_pass`, and fold-in over padded rows on the host. This module imports no JAX.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.serving.histories import Histories
from probrec.sparse.blocks import map_blocks, row_blocks
from probrec.sparse.csr import Array

TINY = np.float32(1e-30)
_FOLD_IN_STEPS = 5
_SHARING_STEPS = 3


def factor_counts(weights: Array, ratio_sums: Array) -> Array:
    """Rows × factors: the part of each row's counts that each factor accounts for."""
    return weights * ratio_sums


def updated_shape(prior_shape: Array | float, weights: Array, ratio_sums: Array) -> Array:
    """Rows × factors: the best shapes of Gammas, or the best concentrations of Dirichlets."""
    shape = factor_counts(weights, ratio_sums)
    shape += prior_shape  # in place on the host
    return shape


def fold_in_shapes(histories: Histories, item_weights: np.ndarray, prior_shape: float) -> np.ndarray:
    """Chains × users × factors: new users' shapes, with the items held as they are.

    `item_weights` is chains × items × factors: an item's mean factor, over the rate of a user's factor. A
    user's shape can then stand for their weights, so counts are shared out by the means, as in the warm-up.
    """
    chains, _, factors = item_weights.shape
    shapes = np.empty((chains, histories.n_users, factors), np.float32)
    prior = np.array(prior_shape, np.float32)  # NumPy would convert a Python number at every step
    for block in histories.padded(chains * factors):
        items = item_weights.take(block.columns, 1)  # chains × users × entries × factors
        transposed_items = items.mT
        counts = block.values[:, None]  # users × 1 × entries
        shape = counts @ items + prior  # chains × users × 1 × factors
        for _ in range(_FOLD_IN_STEPS):
            rates = shape @ transposed_items
            shape = updated_shape(prior, shape, (counts / rates) @ items)
        shapes[:, block.rows] = shape[:, :, 0]
    return shapes


class GrowingSide(NamedTuple):
    """The users or the items, as `share_out` takes them. Their mean factors are shapes / rates."""

    shapes: np.ndarray  # chains × rows × factors
    rates: np.ndarray  # by chain, an array that broadcasts to rows × factors
    prior_shape: float = float(TINY)


def share_out(new_counts: sp.csr_array, users: GrowingSide, items: GrowingSide) -> None:
    """Add new counts to their users' and items' shapes, in place. The old counts keep their shares.

    A return is a negative count. It takes no shape below its prior's.
    """
    pairs = new_counts.tocoo()
    chains, _, factors = users.shapes.shape

    def add_entries(entries: np.ndarray, chain: int) -> None:
        by_user = _EntryOwners(users, chain, pairs.row[entries])
        by_item = _EntryOwners(items, chain, pairs.col[entries])
        shares = _entry_shares(pairs.data[entries], by_user, by_item)
        by_user.add(shares)
        by_item.add(shares)

    for entries in row_blocks(np.arange(new_counts.nnz), factors):
        map_blocks(partial(add_entries, entries), range(chains))


class _EntryOwners:
    """The user, or the item, of each of some new entries, in one chain."""

    def __init__(self, side: GrowingSide, chain: int, owners: np.ndarray) -> None:
        self._all_shapes = side.shapes[chain]
        self._prior_shape = side.prior_shape
        self._rows, self._row_of_entry = np.unique(owners, return_inverse=True)
        ones = np.ones(len(owners), np.float32)
        coordinates = self._row_of_entry, np.arange(len(owners))
        self._sum_by_row = sp.csr_array((ones, coordinates), (len(self._rows), len(owners)))
        # These two are entries × factors.
        self.shapes = self._all_shapes[owners]
        self.rates = np.broadcast_to(side.rates[chain], self._all_shapes.shape)[owners]

    def shapes_with_others(self, shares: np.ndarray) -> np.ndarray:
        """For each entry, its owner's shapes with the shares of the owner's other new entries."""
        owner_totals = (self._sum_by_row @ shares)[self._row_of_entry]
        return self.shapes + np.maximum(owner_totals - shares, 0)

    def add(self, shares: np.ndarray) -> None:
        shapes = self._all_shapes[self._rows] + self._sum_by_row @ shares
        self._all_shapes[self._rows] = np.maximum(shapes, self._prior_shape)


def _entry_shares(counts: np.ndarray, users: _EntryOwners, items: _EntryOwners) -> np.ndarray:
    """Entries × factors. An entry's own shares are left out of its weights, or they would feed themselves."""
    inverse_rates = 1 / (users.rates * items.rates)
    ones = np.ones(inverse_rates.shape[1], np.float32)  # a product with these is quicker than a sum

    def shared_by(user_shapes: np.ndarray, item_shapes: np.ndarray) -> np.ndarray:
        weights = user_shapes * item_shapes * inverse_rates
        ratios = counts / (weights @ ones + TINY)
        return factor_counts(weights, ratios[:, None])

    shares = shared_by(users.shapes, items.shapes)
    for _ in range(_SHARING_STEPS - 1):
        shares = shared_by(users.shapes_with_others(shares), items.shapes_with_others(shares))
    return shares


def with_more_rows(array: np.ndarray, n_rows: int, value: float | None = None) -> np.ndarray:
    """A copy with `n_rows` on axis 1. The new rows hold `value` or, without one, the mean of the old."""
    chains, old_rows, *others = array.shape
    new_rows = np.empty((chains, n_rows - old_rows, *others), np.float32)
    new_rows[:] = array.mean(1, keepdims=True) if value is None else value
    return np.concatenate([array, new_rows], axis=1)
