"""Top-N lists in JAX, for batches that are large enough to pay for a compilation."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from probrec.serving.host_ranking import Lists
from probrec.serving.scorers import Scorer
from probrec.sparse.compiler import dense_jit
from probrec.sparse.placement import mesh_of
from probrec.sparse.tiles import AXIS

_ITEMS_PER_GROUP = 64
_USERS_PER_BLOCK = {"cpu": 128}
_USERS_PER_BLOCK_ELSEWHERE = 2048
_MIN_USERS_PER_BLOCK = 8  # below this a product takes another route, and rounds differently
_SCORES_PER_BLOCK = 1 << 27
_BLOCKS_PER_CHUNK = 32
_MIN_HIDDEN_CAPACITY = 1024


class _Best(NamedTuple):
    scores: jax.Array
    items: jax.Array


class _Layout(NamedTuple):
    """Every chunk is padded to this one shape, so that one compilation serves them all."""

    chunk_size: int
    blocks: int
    block_size: int
    hidden_capacity: int  # the most hidden pairs that a block can hold


def local_mesh(devices: object) -> Mesh | None:
    return mesh_of(devices, jax.local_devices())


def lists_on_device(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    hidden: sp.csr_array,
    allowed: np.ndarray | None,
    chunk_size: int | None,
    mesh: Mesh | None,
) -> Iterator[Lists]:
    layout = _layout(users, hidden, chunk_size, mesh.size if mesh else 1)
    _register(scorer)
    scorer = jax.device_put(scorer, NamedSharding(mesh, PartitionSpec()) if mesh else None)

    def submit(chunk: np.ndarray) -> _Best:
        padded = np.zeros(layout.blocks * layout.block_size, np.int32)
        padded[: len(chunk)] = chunk
        blocks = padded.reshape(layout.blocks, layout.block_size)
        return _rank_blocks(scorer, blocks, _pairs_by_block(hidden[chunk], layout), allowed, n, mesh)

    def collect(chunk: np.ndarray, best: _Best) -> Lists:
        scores = np.asarray(best.scores).reshape(-1, n)[: len(chunk)]
        items = np.asarray(best.items).reshape(-1, n)[: len(chunk)]
        return Lists(chunk, np.where(scores == -np.inf, -1, items), scores)

    # The device works on the next chunk while the caller handles this one.
    chunk, *later_chunks = np.split(users, range(layout.chunk_size, len(users), layout.chunk_size))
    running = submit(chunk)
    for next_chunk in later_chunks:
        next_running = submit(next_chunk)
        yield collect(chunk, running)
        chunk = next_chunk
        running = next_running
    yield collect(chunk, running)


def _register(scorer: Scorer) -> None:
    """Make it a pytree. Its class cannot do so itself without importing JAX."""
    _register_class(type(scorer))
    for part in fields(scorer):  # type: ignore[arg-type]
        value = getattr(scorer, part.name)
        if isinstance(value, Scorer):
            _register(value)


_register_class = cache(jax.tree_util.register_dataclass)


def _layout(users: np.ndarray, hidden: sp.csr_array, chunk_size: int | None, n_devices: int) -> _Layout:
    n_users = max(len(users), 1)
    preferred = _USERS_PER_BLOCK.get(jax.default_backend(), _USERS_PER_BLOCK_ELSEWHERE)
    block_size = min(preferred, _SCORES_PER_BLOCK // hidden.shape[1])
    chunk_size = min(chunk_size or max(block_size, 1) * _BLOCKS_PER_CHUNK, n_users)
    block_size = max(_MIN_USERS_PER_BLOCK, min(block_size, _next_power_of_two(chunk_size)))
    blocks = -(-chunk_size // block_size)
    blocks += -blocks % n_devices

    hidden_per_user = hidden.indptr[users + 1] - hidden.indptr[users]
    hidden_before = np.append(0, np.cumsum(hidden_per_user))
    chunk_starts = np.arange(0, n_users, chunk_size)
    offsets = np.minimum(np.arange(blocks + 1) * block_size, chunk_size)
    block_edges = np.minimum(chunk_starts[:, None] + offsets, len(users))
    most_hidden = np.diff(hidden_before[block_edges]).max()
    return _Layout(chunk_size, blocks, block_size, _next_power_of_two(max(most_hidden, _MIN_HIDDEN_CAPACITY)))


def _next_power_of_two(count: int) -> int:
    return 1 << (int(count) - 1).bit_length()


def _pairs_by_block(hidden: sp.csr_array, layout: _Layout) -> np.ndarray:
    """Blocks × (row in its block, item) × capacity. Spare places point past the block."""
    rows = np.repeat(np.arange(hidden.shape[0]), np.diff(hidden.indptr))
    block, row_in_block = np.divmod(rows, layout.block_size)
    place = np.arange(len(rows)) - hidden.indptr[block * layout.block_size]
    pairs = np.full((layout.blocks, 2, layout.hidden_capacity), layout.block_size, np.int32)
    pairs[block, 0, place] = row_in_block
    pairs[block, 1, place] = hidden.indices
    return pairs


@partial(dense_jit, static_argnames=("n", "mesh"))
def _rank_blocks(
    scorer: Scorer, users: ArrayLike, hidden: ArrayLike, allowed: ArrayLike | None, n: int, mesh: Mesh | None
) -> _Best:
    rank = partial(_rank_local_blocks, n=n)
    if mesh is None:
        return rank(scorer, users, hidden, allowed)
    whole = PartitionSpec()
    split = PartitionSpec(AXIS)
    sharded = jax.shard_map(
        rank, mesh=mesh, in_specs=(whole, split, split, whole), out_specs=split, check_vma=False
    )
    return sharded(scorer, users, hidden, allowed)


def _rank_local_blocks(
    scorer: Scorer, users: ArrayLike, hidden: ArrayLike, allowed: ArrayLike | None, n: int
) -> _Best:
    def rank(block: tuple[jax.Array, jax.Array]) -> _Best:
        users, (hidden_rows, hidden_items) = block
        with jax.default_matmul_precision("highest"):
            scores = jnp.asarray(scorer.scores(users))  # type: ignore[arg-type]
        scores = scores.at[hidden_rows, hidden_items].set(-jnp.inf, mode="drop")
        if allowed is not None:
            scores = jnp.where(allowed, scores, -jnp.inf)
        return top_n(scores, n)

    return jax.lax.map(rank, (users, hidden))


def top_n(scores: jax.Array, n: int) -> _Best:
    """`top_k`, but sooner: the best n items lie in the n groups with the best maxima."""
    rows, n_items = scores.shape
    groups = n_items // _ITEMS_PER_GROUP
    if groups < 2 * n:
        return _Best(*jax.lax.top_k(scores, n))
    n_grouped = groups * _ITEMS_PER_GROUP
    maxima = _maxima(scores[:, :n_grouped].reshape(rows, groups, _ITEMS_PER_GROUP))
    _, best_groups = jax.lax.top_k(maxima, n)
    members = jnp.sort(best_groups)[..., None] * _ITEMS_PER_GROUP + jnp.arange(_ITEMS_PER_GROUP)
    ungrouped = jnp.tile(jnp.arange(n_grouped, n_items), (rows, 1))
    finalists = jnp.concatenate([members.reshape(rows, -1), ungrouped], axis=1)
    finalist_scores = jnp.take_along_axis(scores, finalists, 1, mode="promise_in_bounds")
    best_scores, places = jax.lax.top_k(finalist_scores, n)
    return _Best(best_scores, jnp.take_along_axis(finalists, places, 1))


def _maxima(x: jax.Array) -> jax.Array:
    """Over the last axis, on integers in the floats' order, since a float maximum is not vectorised."""

    def flip_negatives(bits: jax.Array) -> jax.Array:
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    ordered = flip_negatives(x.view(jnp.int32))
    return flip_negatives(ordered.max(-1)).view(jnp.float32)
