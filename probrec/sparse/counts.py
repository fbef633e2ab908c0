"""A sparse matrix on the device: the counts that a model observes, or side data that it reads."""

from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike
from scipy.special import gammaln

from probrec.errors import InputError
from probrec.sparse.csr import marked_zeros, unmarked_zeros, with_data
from probrec.sparse.kernel import entry_sums, product
from probrec.sparse.lookup import Lookup
from probrec.sparse.tiles import TileSource, cut_tiles

MAX_DENSE_ENTRIES = 1 << 29
_HASH_BITS = 24  # A float32 holds every integer of this many bits.


class CountSums(NamedTuple):
    """The sums that `SparseCounts` keeps beside its tiles, in the order of its fields."""

    user_totals: np.ndarray
    item_totals: np.ndarray
    log_factorials: np.ndarray


class DropoutMask(NamedTuple):
    """All that is stored of a mask. `dropout_scale` works out its entries."""

    rate: jax.Array
    seed: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseCounts:
    """Users × items, tiled both ways. It can be observed, simulated, and passed through `jit`."""

    by_user: TileSource
    by_item: TileSource
    user_totals: jax.Array
    item_totals: jax.Array
    log_factorials: jax.Array  # Σ_i log r_ui! for each user
    shape: tuple[int, int] = field(metadata={"static": True})
    dropout: DropoutMask | None = None
    levels: tuple[float, ...] | None = field(default=None, metadata={"static": True})  # None for counts
    lookup: Lookup | None = None

    @classmethod
    def from_scipy(cls, matrix: sp.sparray, levels: tuple[float, ...] | None = None) -> "SparseCounts":
        """Ratings come with their `levels`, or with none if they have many. A stored 0 is then an entry."""
        matrix = _canonical(matrix)
        if levels is not None:
            matrix = with_data(matrix, marked_zeros(matrix.data))
        sums = jax.device_put(cls.sums_of(matrix))
        transposed = matrix.T.tocsr()
        return cls(
            by_user=cut_tiles(matrix, transposed).to_device(),
            by_item=cut_tiles(transposed, matrix).to_device(),
            user_totals=sums.user_totals,
            item_totals=sums.item_totals,
            log_factorials=sums.log_factorials,
            shape=matrix.shape,
            levels=levels,
        )

    @classmethod
    def searchable(cls, matrix: sp.sparray) -> "SparseCounts":
        """With the lookup that `at` needs."""
        matrix = _canonical(matrix)
        return replace(cls.from_scipy(matrix), lookup=Lookup.of(matrix))

    @staticmethod
    def sums_of(matrix: sp.csr_array) -> CountSums:
        # Most counts are 1, and log 1! is 0, so only the others need the costly gammaln.
        is_not_one = (matrix.data != 1) & (matrix.data > 0)
        log_factorials = np.zeros(matrix.nnz, np.float32)
        log_factorials[is_not_one] = gammaln(matrix.data[is_not_one] + 1.0)
        return CountSums(
            user_totals=matrix.sum(axis=1).astype(np.float32),
            item_totals=matrix.sum(axis=0).astype(np.float32),
            log_factorials=with_data(matrix, log_factorials).sum(axis=1).astype(np.float32),
        )

    @property
    def ndim(self) -> int:
        """NumPyro asks this of every value."""
        return len(self.shape)

    @property
    def T(self) -> "SparseCounts":
        """The transpose, without any dropout."""

        def log_factorial(values: jax.Array) -> jax.Array:
            return jax.scipy.special.gammaln(jnp.maximum(values, 0) + 1)

        return SparseCounts(
            by_user=self.by_item,
            by_item=self.by_user,
            user_totals=self.item_totals,
            item_totals=self.user_totals,
            log_factorials=entry_sums(self.by_item, self.shape[1], log_factorial),
            shape=self.shape[::-1],
            levels=self.levels,
        )

    def __matmul__(self, dense: ArrayLike) -> jax.Array:
        """The product with a dense matrix or vector, at a cost that follows the non-zeros."""
        dense = jnp.asarray(dense, jnp.result_type(dense, jnp.float32))
        if dense.ndim not in (1, 2) or len(dense) != self.shape[1]:
            raise InputError(f"A sparse matrix of shape {self.shape} cannot multiply one of {dense.shape}.")
        return _matmul(self, dense) if dense.ndim == 2 else _matmul(self, dense[:, None])[:, 0]

    def sum(self, axis: int | None = None) -> jax.Array:
        if axis is None:
            return self.user_totals.sum()
        return (self.item_totals, self.user_totals)[axis]

    def at(self, rows: ArrayLike, columns: ArrayLike) -> jax.Array:
        """The values of these entries, and 0 for those that are not stored."""
        if self.lookup is None:
            raise InputError("Only the sparse arrays of user_arrays and item_arrays can be searched.")
        return self.lookup.at(rows, columns)

    def toarray(self) -> jax.Array:
        """The dense matrix, for a minibatch or for small data."""
        if self.shape[0] * self.shape[1] > MAX_DENSE_ENTRIES:
            raise InputError(
                f"A dense matrix is limited to {MAX_DENSE_ENTRIES:,} entries, and this is {self.shape}. "
                "Multiply the sparse one with @, or fit with batch_size=."
            )
        tiles = self.by_user.resident()
        rows = tiles.rows[..., None]
        values = unmarked_zeros(tiles.values) * self.dropout_weights(rows, tiles.columns)
        return jnp.zeros(self.shape).at[rows, tiles.columns].add(values)

    def with_dropout(self, rate: float, mask_seed: ArrayLike) -> "SparseCounts":
        """The same counts under dropout, which weighs what each non-zero adds to the likelihood of a zero."""
        mask = DropoutMask(jnp.asarray(rate), jnp.asarray(mask_seed, jnp.uint32))
        return replace(self, dropout=mask)

    def dropout_weights(self, users: jax.Array, items: jax.Array) -> jax.Array | float:
        """The weight of each of these pairs, which is 1 without dropout."""
        if self.dropout is None:
            return 1.0
        return dropout_scale(users, items, self.dropout.rate, self.dropout.seed)

    def unstack(self) -> list["SparseCounts"]:
        """The single matrices in a batch of draws."""
        batch = jax.device_get(self)
        n_draws = len(self.log_factorials)
        return [jax.tree.map(itemgetter(draw), batch) for draw in range(n_draws)]

    def to_scipy(self) -> sp.csr_array:
        if self.log_factorials.ndim > 1:
            raise InputError("This is a batch of draws. Take them apart with unstack().")
        tiles = jax.device_get(self.by_user.resident())
        if np.isnan(tiles.values).any():
            raise InputError(
                "The simulation drew more events than it had room for. "
                "Raise capacity= of PoissonFactorization, or draw outside jit, where it sizes itself."
            )
        is_entry = tiles.values != 0
        users = np.broadcast_to(tiles.rows[..., None], is_entry.shape)[is_entry]
        items = tiles.columns[is_entry]
        return sp.csr_array((unmarked_zeros(tiles.values[is_entry]), (users, items)), shape=self.shape)


def _canonical(matrix: sp.sparray) -> sp.csr_array:
    """With sorted rows and no duplicates. The caller's arrays are left alone."""
    matrix = sp.csr_array(matrix)
    return matrix if matrix.has_canonical_format else matrix.tocoo().tocsr()


@jax.custom_vjp
def _matmul(matrix: SparseCounts, dense: jax.Array) -> jax.Array:
    return product(matrix.by_user, matrix.shape[0], dense, matrix.dropout_weights)


def _matmul_forward(matrix: SparseCounts, dense: jax.Array) -> tuple[jax.Array, SparseCounts]:
    return _matmul(matrix, dense), matrix


def _matmul_backward(matrix: SparseCounts, cotangents: jax.Array) -> tuple[None, jax.Array]:
    def scale(items: jax.Array, users: jax.Array) -> jax.Array | float:
        return matrix.dropout_weights(users, items)

    return None, product(matrix.by_item, matrix.shape[1], cotangents, scale)


_matmul.defvjp(_matmul_forward, _matmul_backward)


def dropout_scale(users: jax.Array, items: jax.Array, rate: jax.Array, mask_seed: jax.Array) -> jax.Array:
    """0 for a share `rate` of the pairs, and 1 / (1 − rate) for the rest.

    A hash of (user, item, mask_seed) decides, so both tilings agree and no mask is stored.
    """
    user_hash = _hash(users.astype(jnp.uint32) ^ _hash(jnp.asarray(mask_seed)))
    pair_hash = _hash(user_hash + items.astype(jnp.uint32))
    uniform = pair_hash >> (32 - _HASH_BITS)
    is_kept = uniform >= rate * 2**_HASH_BITS
    return is_kept / (1 - rate)


def _hash(x: jax.Array) -> jax.Array:
    """MurmurHash3's final mix of 32 bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
