"""Compiling functions that contain the sparse kernels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# On a CPU these two passes take a sum out of the loop that gathers its terms, so the gathered rows go
# through memory and the kernel runs eight times slower. XLA ignores names that it does not know.
_SPLITS_SUMS, _CALLS_LIBRARY = "tree_reduction_rewriter", "dot-library-rewriter"
_TERMS_A_BLOCK = 256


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
    partial = padded.reshape(-1, _TERMS_A_BLOCK, *x.shape[1:]).sum(1)
    return jax.lax.optimization_barrier(partial).sum(0)
