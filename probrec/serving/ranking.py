"""Top-N lists from any scorer: on the host or on the device, and with popular items for cold users."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.memory import refusing_out_of_memory
from probrec.serving.host_ranking import USERS_PER_CHUNK, Allowed, Lists, joined, lists_on_host
from probrec.serving.scorers import FactorScorer, Scorer

if TYPE_CHECKING:
    from jax.sharding import Mesh

_MAX_SCORES_ON_HOST = 1 << 25  # so few are ranked before JAX could compile


class Fallback(NamedTuple):
    """Popular items, for the users of whom a model has learned nothing."""

    is_cold: np.ndarray  # by user
    popularity: np.ndarray  # by item

    @property
    def scorer(self) -> FactorScorer:
        return FactorScorer(np.ones((len(self.is_cold), 1), np.float32), self.popularity[:, None])


def top_lists(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    hidden: sp.csr_array,
    allowed: Allowed = None,
    chunk_size: int | None = None,
    mesh: "Mesh | None" = None,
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
    is_large = mesh is not None or len(users) * n_items > _MAX_SCORES_ON_HOST
    if is_large and scorer.runs_on_device and not sp.issparse(allowed):
        from probrec.serving.device_ranking import lists_on_device  # it imports JAX

        chunks = lists_on_device(scorer, users, n, hidden, allowed, chunk_size, mesh)
    else:
        chunks = lists_on_host(scorer, users, n, hidden, allowed, chunk_size or USERS_PER_CHUNK)
    with refusing_out_of_memory("Ranking"):
        for lists in chunks:
            yield lists if fallback is None else _with_fallback(lists, fallback, hidden, allowed)


def _with_fallback(lists: Lists, fallback: Fallback, hidden: sp.csr_array, allowed: Allowed) -> Lists:
    is_cold = fallback.is_cold[lists.users]
    if not is_cold.any():
        return lists
    n = lists.items.shape[1]
    popular = joined(list(lists_on_host(fallback.scorer, lists.users[is_cold], n, hidden, allowed)))
    items = lists.items.copy()
    scores = lists.scores.copy()
    items[is_cold] = popular.items
    scores[is_cold] = popular.scores
    return Lists(lists.users, items, scores)
