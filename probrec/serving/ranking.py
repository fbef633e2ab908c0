"""Top-N lists from any scorer, a block of users at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probrec.memory import refusing_out_of_memory
from probrec.serving.scorers import FactorScorer, Scorer
from probrec.sparse.blocks import map_blocks, row_blocks
from probrec.sparse.compiler import dense_jit
from probrec.sparse.tiles import AXIS

_GROUP = 64
_LOWEST = np.finfo(np.float32).min
_BLOCK = {"cpu": 128}
_BLOCK_ELSEWHERE = 2048
_SMALLEST_BLOCK = 8  # below this a product takes another route, and rounds differently
_SCORES_A_BLOCK = 1 << 27
_BLOCKS_A_CHUNK = 32
_HOST_SCORES = 1 << 21
_USERS_A_CHUNK = 4096
_NOT_WORTH_COMPILING = 1 << 25  # scores


class Lists(NamedTuple):
    """Rows of item indices, best first. A list that ran out of items is padded with −1."""

    users: np.ndarray
    items: np.ndarray
    scores: np.ndarray


class Fallback(NamedTuple):
    """Popular items, for the users of whom a model has learned nothing."""

    is_cold: np.ndarray  # by user
    popularity: np.ndarray  # by item

    @property
    def scorer(self) -> FactorScorer:
        return FactorScorer(np.ones((len(self.is_cold), 1), np.float32), self.popularity[:, None])


Allowed: TypeAlias = np.ndarray | sp.csr_array | None  # a mask of items, for everyone or for each user


def top_lists(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    hidden: sp.csr_array,
    allowed: Allowed = None,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
    fallback: Fallback | None = None,
) -> Iterator[Lists]:
    """The best `n` items of each user, in chunks. Ties go to the lower index.

    Args:
        hidden: Users × items; a stored entry keeps that pair off the list.
        allowed: A mask of the items that may appear at all.
        mesh: Devices to share the blocks among.
    """
    n_items = scorer.shape[1]
    n = min(n, n_items)
    is_small = not mesh and isinstance(scorer, FactorScorer) and len(users) * n_items <= _NOT_WORTH_COMPILING
    if scorer.on_host or is_small or sp.issparse(allowed):
        chunks = _on_host(scorer, users, n, hidden, allowed, chunk_size or _USERS_A_CHUNK)
    else:
        scorer = jax.device_put(scorer, mesh and NamedSharding(mesh, PartitionSpec()))
        chunks = _on_device(scorer, users, n, hidden, allowed, chunk_size, mesh)
    with refusing_out_of_memory("Ranking"):
        for lists in chunks:
            if fallback is not None and (is_cold := fallback.is_cold[lists.users]).any():
                popular = list(
                    _on_host(fallback.scorer, lists.users[is_cold], n, hidden, allowed, _USERS_A_CHUNK)
                )
                lists = Lists(lists.users, lists.items.copy(), lists.scores.copy())
                lists.items[is_cold] = np.concatenate([part.items for part in popular])
                lists.scores[is_cold] = np.concatenate([part.scores for part in popular])
            yield lists


def _on_host(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    hidden: sp.csr_array,
    allowed: Allowed,
    chunk_size: int,
) -> Iterator[Lists]:
    def rank(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = np.require(scorer.scores(block), requirements="W")
        for row, start, stop in zip(scores, hidden.indptr[block], hidden.indptr[block + 1], strict=True):
            row[hidden.indices[start:stop]] = -np.inf
        if isinstance(allowed, sp.csr_array):
            scores[~allowed[block].toarray()] = -np.inf
        elif allowed is not None:
            scores[:, ~allowed] = -np.inf
        return _top_in_numpy(scores, n)

    # The blocks do not depend on the chunks, as a product's rounding depends on its shape.
    for start in range(0, max(len(users), 1), _USERS_A_CHUNK):
        blocks = row_blocks(some := users[start : start + _USERS_A_CHUNK], scorer.shape[1], _HOST_SCORES)
        # A product of factors is already on all the cores.
        parts = map_blocks(rank, blocks) if scorer.on_host and len(blocks) > 1 else map(rank, blocks)
        lists = some, *map(np.concatenate, zip(*parts, strict=True))
        for at in range(0, max(len(some), 1), chunk_size):
            yield Lists(*(x[at : at + chunk_size] for x in lists))


def one_list(scores: np.ndarray, n: int, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The items and scores that `top_lists` gives one user, in the few calls that a live request affords."""
    scores[hidden] = -np.inf
    least = scores.copy()
    least.partition(-(n := min(n, len(scores))))
    (items,) = (scores >= max(least[-n], _LOWEST)).nonzero()
    items = items[(-scores[items]).argsort(kind="stable")[:n]]
    return items, scores[items]


def _top_in_numpy(scores: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    least = np.maximum(np.partition(scores, -n)[:, [-n]], _LOWEST)
    rows, items = np.divmod(np.flatnonzero(scores >= least), scores.shape[1])
    order = np.lexsort((-scores[rows, items], rows))
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    kept = places < n
    rows, items, places = rows[kept], items[order[kept]], places[kept]
    best, best_scores = (
        np.full((len(scores), n), -1, np.int32),
        np.full((len(scores), n), -np.inf, np.float32),
    )
    best[rows, places], best_scores[rows, places] = items, scores[rows, items]
    return best, best_scores


def _on_device(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    hidden: sp.csr_array,
    allowed: np.ndarray | None,
    chunk_size: int | None,
    mesh: Mesh | None,
) -> Iterator[Lists]:
    n_items = scorer.shape[1]
    block = min(_BLOCK.get(jax.default_backend(), _BLOCK_ELSEWHERE), _SCORES_A_BLOCK // n_items)
    chunk_size = min(chunk_size or max(block, 1) * _BLOCKS_A_CHUNK, max(len(users), 1))
    block = max(_SMALLEST_BLOCK, min(block, _round_up(chunk_size)))
    blocks = -(-chunk_size // block)
    blocks += -blocks % (mesh.size if mesh else 1)

    # Every chunk is padded to one shape, so that one compilation serves them all.
    starts = range(0, max(len(users), 1), chunk_size)
    hidden_before = np.append(0, np.cumsum(hidden.indptr[users + 1] - hidden.indptr[users]))
    edges = [
        min(start + at * block, start + chunk_size, len(users))
        for start in starts
        for at in range(blocks + 1)
    ]
    room = _round_up(max(np.diff(hidden_before[edges]).max(), 1024))

    def submit(chunk: np.ndarray) -> tuple[np.ndarray, tuple[jax.Array, jax.Array]]:
        padded = np.zeros(blocks * block, np.int32)
        padded[: len(chunk)] = chunk
        pairs = _pairs_by_block(hidden[chunk], blocks, block, room)
        return chunk, _rank_blocks(scorer, padded.reshape(blocks, block), pairs, allowed, n, mesh)

    def collect(chunk: np.ndarray, ranked: tuple[jax.Array, jax.Array]) -> Lists:
        scores, items = (np.asarray(x).reshape(-1, n)[: len(chunk)] for x in ranked)
        return Lists(chunk, np.where(scores == -np.inf, -1, items), scores)

    # The device works on the next chunk while the caller handles this one.
    running = submit(users[:chunk_size])
    for start in starts[1:]:
        finished, running = running, submit(users[start : start + chunk_size])
        yield collect(*finished)
    yield collect(*running)


def _round_up(count: int) -> int:
    return 1 << (int(count) - 1).bit_length()


def _pairs_by_block(hidden: sp.csr_array, blocks: int, block: int, room: int) -> np.ndarray:
    """blocks × (row in its block, item) × room. Spare places point past the block."""
    rows = np.repeat(np.arange(hidden.shape[0]), np.diff(hidden.indptr))
    which, row = np.divmod(rows, block)
    place = np.arange(len(rows)) - hidden.indptr[which * block]
    pairs = np.full((blocks, 2, room), block, np.int32)
    pairs[which, 0, place], pairs[which, 1, place] = row, hidden.indices
    return pairs


@partial(dense_jit, static_argnames=("n", "mesh"))
def _rank_blocks(
    scorer: Scorer, users: jax.Array, hidden: jax.Array, allowed: Any, n: int, mesh: Mesh | None
) -> Any:
    run, whole, shared = partial(_rank_own_blocks, n=n), PartitionSpec(), PartitionSpec(AXIS)
    if mesh:
        run = jax.shard_map(
            run, mesh=mesh, in_specs=(whole, shared, shared, whole), out_specs=shared, check_vma=False
        )
    return run(scorer, users, hidden, allowed)


def _rank_own_blocks(scorer: Scorer, users: jax.Array, hidden: jax.Array, allowed: Any, n: int) -> Any:
    def rank(block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        users, (rows, items) = block
        scores = scorer.scores(users).at[rows, items].set(-jnp.inf, mode="drop")
        return _top(scores if allowed is None else jnp.where(allowed, scores, -jnp.inf), n)

    return jax.lax.map(rank, (users, hidden))


def _top(scores: jax.Array, n: int) -> tuple[jax.Array, jax.Array]:
    """`top_k`, but sooner: the best n items lie in the n groups with the best maxima."""
    rows, n_items = scores.shape
    groups = n_items // _GROUP
    if groups < 2 * n:
        return jax.lax.top_k(scores, n)
    maxima = _maxima(scores[:, : groups * _GROUP].reshape(rows, groups, _GROUP))
    best_groups = jnp.sort(jax.lax.top_k(maxima, n)[1])
    members = (best_groups[..., None] * _GROUP + jnp.arange(_GROUP)).reshape(rows, -1)
    ungrouped = jnp.tile(jnp.arange(groups * _GROUP, n_items), (rows, 1))
    finalists = jnp.concatenate([members, ungrouped], axis=1)
    best, places = jax.lax.top_k(jnp.take_along_axis(scores, finalists, 1, mode="promise_in_bounds"), n)
    return best, jnp.take_along_axis(finalists, places, 1)


def _maxima(x: jax.Array) -> jax.Array:
    """Over the last axis, on integers in the floats' order, since a float maximum is not vectorised."""

    def flip_negatives(bits: jax.Array) -> jax.Array:
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)

    return flip_negatives(flip_negatives(x.view(jnp.int32)).max(-1)).view(jnp.float32)
