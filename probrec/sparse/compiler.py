"""Compiling functions that contain the sparse kernels."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probrec.sparse.tiles import AXIS

# On a CPU these two passes take a sum out of the loop that gathers its terms, so the gathered rows go
# through memory and the kernel runs eight times slower. XLA ignores names that it does not know.
_SPLITS_SUMS, _CALLS_LIBRARY = "tree_reduction_rewriter", "dot-library-rewriter"
_TERMS_A_BLOCK = 256
_ENTRIES_PER_BLOCK = 1 << 19
_mesh: ContextVar[Mesh | None] = ContextVar("mesh", default=None)  # of the function being traced


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, set up so that the sparse kernels inside `function` run at full speed.

    JAX allows this only at the top level, not inside another `jit` or `scan`.
    """

    @wraps(function)
    def on_any_mesh(*arguments: Any, **named: Any) -> Any:
        """If its tiles are on several devices, each gets the whole result, for any process to read."""
        leaves = jax.tree.leaves((arguments, named), lambda x: hasattr(x, "scan"))
        mesh = next((x.mesh for x in leaves if hasattr(x, "scan") and x.mesh), None)
        token = _mesh.set(mesh)
        try:
            result = function(*arguments, **named)
        finally:
            _mesh.reset(token)
        return (
            result
            if mesh is None
            else jax.lax.with_sharding_constraint(result, NamedSharding(mesh, PartitionSpec()))
        )

    return jax.jit(
        on_any_mesh,
        compiler_options={"xla_disable_hlo_passes": f"{_SPLITS_SUMS},{_CALLS_LIBRARY}"},
        **options,
    )


def dense_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Like `jit`, for code whose time goes to dense products, where XLA's library is the faster."""
    return jax.jit(function, compiler_options={"xla_disable_hlo_passes": _SPLITS_SUMS}, **options)


def column_sums(x: jax.Array) -> jax.Array:
    """The sum over axis 0 in two stages, since one long float32 sum loses its small terms."""
    if (mesh := _mesh.get()) is None:
        return _in_two_stages(x)
    each = jax.shard_map(
        lambda part: _in_two_stages(part)[None],
        mesh=mesh,
        in_specs=PartitionSpec(AXIS),
        out_specs=PartitionSpec(AXIS),
    )
    return each(padded_rows(x, mesh.size)).sum(0)


def padded_rows(x: jax.Array, multiple: int) -> jax.Array:
    return jnp.pad(x, [(0, -len(x) % multiple)] + [(0, 0)] * (x.ndim - 1))


def _in_two_stages(x: jax.Array) -> jax.Array:
    padded = padded_rows(x, _TERMS_A_BLOCK)
    ones = jnp.ones(_TERMS_A_BLOCK, jnp.result_type(x, jnp.float32))
    partial = jnp.matmul(ones, padded.reshape(_TERMS_A_BLOCK, -1), precision="highest")
    return partial.reshape(-1, *x.shape[1:]).sum(0)


def map_rows(function: Callable[..., Any], *arrays: jax.Array) -> Any:
    """Apply a row-wise function a block of rows at a time, so that its temporaries stay in the cache."""
    rows = len(arrays[0])
    blocks = -(-arrays[0].size // _ENTRIES_PER_BLOCK)
    if blocks <= 2 or jax.default_backend() != "cpu" or _mesh.get():
        return function(*arrays)
    size = -(-rows // blocks)

    def fill(block: jax.Array, results: Any) -> Any:
        start = jnp.minimum(block * size, rows - size)  # the last block overlaps the one before
        parts = function(*(jax.lax.dynamic_slice_in_dim(x, start, size) for x in arrays))
        return jax.tree.map(
            lambda x, part: jax.lax.dynamic_update_slice_in_dim(x, part, start, 0), results, parts
        )

    return jax.lax.fori_loop(0, blocks, fill, jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays)))
