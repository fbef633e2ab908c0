"""A count matrix on the device, and the data that a NumPyro model receives."""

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
from probrec.sparse.csr import with_data
from probrec.sparse.tiles import TileSource, cut_tiles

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

    @classmethod
    def from_scipy(cls, matrix: sp.sparray) -> "SparseCounts":
        matrix = sp.csr_array(matrix)
        if not matrix.has_canonical_format:
            matrix = matrix.tocoo().tocsr()  # This adds up duplicates, and leaves the caller's arrays alone.
        sums = jax.device_put(cls.sums_of(matrix))
        transposed = matrix.T.tocsr()
        return cls(
            by_user=cut_tiles(matrix, transposed).to_device(),
            by_item=cut_tiles(transposed, matrix).to_device(),
            user_totals=sums.user_totals,
            item_totals=sums.item_totals,
            log_factorials=sums.log_factorials,
            shape=matrix.shape,
        )

    @staticmethod
    def sums_of(matrix: sp.csr_array) -> CountSums:
        # Most counts are 1, and log 1! is 0, so only the others need the costly gammaln.
        is_not_one = matrix.data != 1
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
        return sp.csr_array((tiles.values[is_entry], (users, items)), shape=self.shape)


class TextData(NamedTuple):
    """What a text model made of the items' text."""

    words: SparseCounts | None  # items × words
    vectors: jax.Array | None  # items × the encoder's width


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModelData:
    """What a model reads from `Interactions`, in a form that passes through `jit`."""

    counts: SparseCounts | None
    n_users: int = field(metadata={"static": True})
    n_items: int = field(metadata={"static": True})
    total: float = field(default=0.0, metadata={"static": True})
    effective_items: float = field(default=1.0, metadata={"static": True})
    batch_rows: jax.Array | np.ndarray | None = None
    text: TextData | None = None

    @property
    def user_rows(self) -> jax.Array | np.ndarray:
        """Which users these are: all in order, or those of a minibatch."""
        return np.arange(self.n_users) if self.batch_rows is None else self.batch_rows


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
