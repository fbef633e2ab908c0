"""Finding single entries of a sparse matrix on the device, by bisecting their rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike


class Lookup(NamedTuple):
    """A CSR matrix with sorted rows. `keys` and `values` end in a spare place, so are never empty."""

    indptr: jax.Array
    keys: jax.Array  # the columns
    values: jax.Array
    bisections: jax.Array  # enough for the longest row

    @classmethod
    def of(cls, matrix: sp.csr_array) -> "Lookup":
        longest_row = int(np.diff(matrix.indptr).max(initial=0))
        on_host = (
            matrix.indptr.astype(np.int32),
            np.pad(matrix.indices, (0, 1)).astype(np.int32),
            np.pad(matrix.data, (0, 1)).astype(np.float32),
            np.int32(longest_row.bit_length()),
        )
        return cls(*jax.device_put(on_host))

    def count_up_to(self, rows: ArrayLike, limits: ArrayLike) -> jax.Array:
        """How many of each row's keys are at most its limit. The two arguments broadcast."""
        rows, limits = jnp.broadcast_arrays(rows, limits)

        def bisect(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            low, high = bounds
            middle = (low + high) // 2
            is_before = (self.keys.at[middle].get(mode="clip") <= limits) & (low < high)
            low = jnp.where(is_before, middle + 1, low)
            high = jnp.where(is_before, high, middle)
            return low, high

        starts = self.indptr[rows]
        first_above, _ = jax.lax.fori_loop(0, self.bisections, bisect, (starts, self.indptr[rows + 1]))
        return first_above - starts

    def at(self, rows: ArrayLike, columns: ArrayLike) -> jax.Array:
        """The values of these entries, and 0 for those that are not stored."""
        count = self.count_up_to(rows, columns)
        places = self.indptr[jnp.asarray(rows)] + count - 1
        is_stored = (count > 0) & (self.keys[places] == columns)
        return jnp.where(is_stored, self.values[places], 0)
