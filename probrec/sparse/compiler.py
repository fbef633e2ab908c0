"""Compiling functions that contain the sparse kernels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# On a CPU these two passes take a sum out of the loop that gathers its terms, so the gathered rows go
# through memory and the kernel runs eight times slower. XLA ignores names that it does not know.
_SPLITS_SUMS, _CALLS_LIBRARY = "tree_reduction_rewriter", "dot-library-rewriter"
_TERMS_A_BLOCK = 256
_ENTRIES_A_BLOCK = 1 << 19


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, set up so that the sparse kernels inside `function` run at full speed.

    JAX allows this only at the top level, not inside another `jit` or `scan`.
    """
    return jax.jit(
        function, compiler_options={"xla_disable_hlo_passes": f"{_SPLITS_SUMS},{_CALLS_LIBRARY}"}, **options
    )


def dense_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Like `jit`, for code whose time goes to dense products, where XLA's library is the faster."""
    return jax.jit(function, compiler_options={"xla_disable_hlo_passes": _SPLITS_SUMS}, **options)


def column_sums(x: jax.Array) -> jax.Array:
    """The sum over axis 0 in two stages, since one long float32 sum loses its small terms."""
    padded = jnp.pad(x, [(0, -len(x) % _TERMS_A_BLOCK)] + [(0, 0)] * (x.ndim - 1))
    partial = jnp.matmul(jnp.ones(_TERMS_A_BLOCK), padded.reshape(_TERMS_A_BLOCK, -1), precision="highest")
    return partial.reshape(-1, *x.shape[1:]).sum(0)


def map_rows(function: Callable[..., Any], *arrays: jax.Array) -> Any:
    """Apply a row-wise function a block of rows at a time, so that its temporaries stay in the cache."""
    rows = len(arrays[0])
    blocks = -(-arrays[0].size // _ENTRIES_A_BLOCK)
    if blocks <= 2 or jax.default_backend() != "cpu":
        return function(*arrays)
    size = -(-rows // blocks)

    def fill(block: jax.Array, results: Any) -> Any:
        start = jnp.minimum(block * size, rows - size)  # the last block overlaps the one before
        parts = function(*(jax.lax.dynamic_slice_in_dim(x, start, size) for x in arrays))
        return jax.tree.map(
            lambda x, part: jax.lax.dynamic_update_slice_in_dim(x, part, start, 0), results, parts
        )

    return jax.lax.fori_loop(0, blocks, fill, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays)))
