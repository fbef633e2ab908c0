"""Compiling functions that contain the sparse kernels, and the dense helpers that depend on how."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypedDict, TypeVar, Unpack

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probrec.sparse.blocks import ceil_div
from probrec.sparse.tiles import AXIS, TileSource

# On a CPU, each of these two XLA passes takes a sum out of the loop that gathers its terms: the library's
# takes large sums of floats, and the tree's takes the rest. The gathered rows then go through memory, and the
# kernel runs eight times slower. XLA ignores names that it does not know, so a test checks their effect.
_TREE_REDUCTION_PASS = "tree_reduction_rewriter"
_LIBRARY_PASS = "dot-library-rewriter"

_TERMS_PER_PARTIAL_SUM = 256
_ENTRIES_PER_BLOCK = 1 << 19

# The mesh of the tiles that were passed to the function that `jit` is tracing.
_current_mesh: ContextVar[Mesh | None] = ContextVar("mesh", default=None)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class JitOptions(TypedDict, total=False):
    """The options of `jax.jit` that a type checker accepts here. Any other is passed on too."""

    static_argnums: int | Sequence[int]
    static_argnames: str | Sequence[str]
    donate_argnums: int | Sequence[int]
    donate_argnames: str | Sequence[str]


def jit(function: Callable[Arguments, Result], **options: Unpack[JitOptions]) -> Callable[Arguments, Result]:
    """`jax.jit`, set up so that the sparse kernels inside `function` run at full speed.

    JAX allows this only at the top level, not inside another `jit` or `scan`.
    """

    @wraps(function)
    def on_any_mesh(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        mesh = _find_mesh((args, kwargs))
        token = _current_mesh.set(mesh)
        try:
            result = function(*args, **kwargs)
        finally:
            _current_mesh.reset(token)
        if mesh is None:
            return result
        # Every device gets the whole result, so that any process can read it.
        return jax.lax.with_sharding_constraint(result, NamedSharding(mesh, PartitionSpec()))

    return jax.jit(on_any_mesh, compiler_options=_without(_TREE_REDUCTION_PASS, _LIBRARY_PASS), **options)


def dense_jit(
    function: Callable[Arguments, Result], **options: Unpack[JitOptions]
) -> Callable[Arguments, Result]:
    """Like `jit`, for code whose time goes to dense products, where XLA's library is the faster."""
    return jax.jit(function, compiler_options=_without(_TREE_REDUCTION_PASS), **options)


def _without(*passes: str) -> dict[str, str]:
    return {"xla_disable_hlo_passes": ",".join(passes)}


def _find_mesh(tree: object) -> Mesh | None:
    """The mesh of the first tiles in a pytree that have one."""
    for leaf in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, TileSource)):
        if isinstance(leaf, TileSource) and leaf.mesh is not None:
            return leaf.mesh
    return None


def column_sums(x: jax.Array) -> jax.Array:
    """The sum over axis 0, in two stages, since one long float32 sum loses its small terms."""
    mesh = _current_mesh.get()
    if mesh is None:
        return _two_stage_sum(x)
    sum_on_each_device = jax.shard_map(
        lambda shard: _two_stage_sum(shard)[None],
        mesh=mesh,
        in_specs=PartitionSpec(AXIS),
        out_specs=PartitionSpec(AXIS),
    )
    return sum_on_each_device(padded_rows(x, mesh.size)).sum(0)


def _two_stage_sum(x: jax.Array) -> jax.Array:
    padded = padded_rows(x, _TERMS_PER_PARTIAL_SUM)
    ones = jnp.ones(_TERMS_PER_PARTIAL_SUM, jnp.result_type(x, jnp.float32))
    partial_sums = jnp.matmul(ones, padded.reshape(_TERMS_PER_PARTIAL_SUM, -1), precision="highest")
    return partial_sums.reshape(-1, *x.shape[1:]).sum(0)


def padded_rows(x: jax.Array, multiple: int) -> jax.Array:
    """Append rows of zeros, up to a multiple of `multiple` rows."""
    extra_rows = -len(x) % multiple
    other_axes = [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, [(0, extra_rows), *other_axes])


def map_rows(function: Callable[..., Result], *arrays: jax.Array) -> Result:
    """Apply a row-wise function a block of rows at a time, so that its temporaries stay in a CPU's cache."""
    n_rows = len(arrays[0])
    n_blocks = ceil_div(arrays[0].size, _ENTRIES_PER_BLOCK)
    is_one_cpu = jax.default_backend() == "cpu" and _current_mesh.get() is None
    if n_blocks <= 2 or not is_one_cpu:
        return function(*arrays)
    block_size = ceil_div(n_rows, n_blocks)

    def fill_block(block: jax.Array, results: Result) -> Result:
        # The last block overlaps the one before, so that all have one size.
        start = jnp.minimum(block * block_size, n_rows - block_size)
        inputs = [jax.lax.dynamic_slice_in_dim(array, start, block_size) for array in arrays]

        def write(whole: jax.Array, part: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0)

        return jax.tree.map(write, results, function(*inputs))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))
    return jax.lax.fori_loop(0, n_blocks, fill_block, zeros)
