"""A count matrix on the device, and the data that a NumPyro model receives."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from probrec.errors import InputError
from probrec.sparse.tiles import Tiles


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseCounts:
    """Users × items, tiled both ways. It can be observed, simulated, and passed through `jit`."""

    by_user: Tiles
    by_item: Tiles
    user_totals: jax.Array
    item_totals: jax.Array
    log_factorials: jax.Array  # Σ_i log r_ui! for each user
    shape: tuple[int, int] = field(metadata={"static": True})
    dropout: tuple[jax.Array, jax.Array] | None = None  # rate and mask_seed

    @classmethod
    def from_scipy(cls, matrix: sp.sparray) -> "SparseCounts":
        matrix = sp.csr_array(matrix)
        if not matrix.has_canonical_format:
            matrix = matrix.tocoo().tocsr()
        sums, transposed = jax.device_put(cls.sums_of(matrix)), matrix.T.tocsr()
        by_user, by_item = (
            jax.device_put(Tiles.on_host(*x)) for x in ((matrix, transposed), (transposed, matrix))
        )
        return cls(by_user, by_item, sums[0], sums[1], sums[2], matrix.shape)

    @staticmethod
    def sums_of(matrix: sp.csr_array) -> list[np.ndarray]:
        terms = np.zeros(matrix.nnz, np.float32)
        counted = matrix.data != 1
        terms[counted] = gammaln(matrix.data[counted] + 1.0)
        log_factorials = sp.csr_array((terms, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1)
        return [x.astype(np.float32) for x in (matrix.sum(axis=1), matrix.sum(axis=0), log_factorials)]

    @property
    def ndim(self) -> int:
        """NumPyro asks this of every value."""
        return len(self.shape)

    def thinned(self, rate: float, mask_seed: jax.Array | int) -> "SparseCounts":
        """Under dropout, which weighs what each non-zero adds to the likelihood of a zero."""
        return replace(self, dropout=(jnp.asarray(rate), jnp.asarray(mask_seed, jnp.uint32)))

    def kept(self, users: jax.Array, items: jax.Array) -> Any:
        """Those weights."""
        return 1.0 if self.dropout is None else dropout_scale(users, items, *self.dropout)

    def unstack(self) -> list["SparseCounts"]:
        """The single matrices in a batch of draws."""
        batch = jax.device_get(self)
        return [jax.tree.map(lambda x, n=n: x[n], batch) for n in range(len(self.log_factorials))]

    def to_scipy(self) -> sp.csr_array:
        if self.log_factorials.ndim > 1:
            raise InputError("This is a batch of draws. Take them apart with unstack().")
        tiles = jax.device_get(self.by_user)
        if np.isnan(tiles.values).any():
            raise InputError(
                "The simulation drew more events than it had room for. "
                "Raise capacity= of PoissonFactorization, or draw outside jit, where it sizes itself."
            )
        used = tiles.values != 0
        rows = np.broadcast_to(tiles.rows[..., None], used.shape)
        return sp.csr_array((tiles.values[used], (rows[used], tiles.columns[used])), shape=self.shape)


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
    batch_rows: Any = None
    text: TextData | None = None

    @property
    def user_rows(self) -> Any:
        """Which users these are: all in order, or those of a minibatch."""
        return np.arange(self.n_users) if self.batch_rows is None else self.batch_rows


def dropout_scale(users: jax.Array, items: jax.Array, rate: jax.Array, mask_seed: jax.Array) -> jax.Array:
    """0 for a share `rate` of the pairs, and 1 / (1 − rate) for the rest.

    A hash of (user, item, mask_seed) decides, so both tilings agree and no mask is stored.
    """
    bits = _scramble(
        _scramble(users.astype(jnp.uint32) ^ _scramble(jnp.asarray(mask_seed))) + items.astype(jnp.uint32)
    )
    return ((bits >> 8) >= rate * 2**24) / (1 - rate)


def _scramble(x: jax.Array) -> jax.Array:
    for multiplier, shift in ((0x85EBCA6B, 16), (0xC2B2AE35, 13)):  # MurmurHash3's final mix
        x = (x ^ (x >> shift)) * np.uint32(multiplier)
    return x ^ (x >> 16)
