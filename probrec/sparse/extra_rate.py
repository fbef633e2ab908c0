"""A rate that is added to a factorization's, and is a weighted sum of a few sparse rows for each user."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike

from probrec.errors import InputError
from probrec.sparse.blocks import cost_blocks
from probrec.sparse.csr import as_ones, entry_rows
from probrec.sparse.lookup import Lookup

_ENTRIES_PER_BLOCK = 1 << 22


class Paths(NamedTuple):
    """Each way in which a link adds to the rate of a non-zero count."""

    links: jax.Array
    pairs: jax.Array  # places in the lookup of the pairs that some link reaches
    values: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseRate:
    """extra[u, i] = Σ weights[link] × links[u, v] × sources[v, i], over the links (u, v) of user u.

    It is kept only for the non-zero counts, and as a sum over the items, so the cost follows the non-zeros.
    """

    users: jax.Array  # by link: its u
    sources: jax.Array  # by link: its v
    totals: jax.Array  # by link: what a weight of 1 adds over all the items
    paths: Paths
    pairs: Lookup
    weights: jax.Array

    @classmethod
    def of(cls, links: sp.csr_array, sources: sp.csr_array, counts: sp.csr_array) -> "SparseRate":
        users = entry_rows(links)
        shared = _shared_items(links, sources, counts)
        path_links = entry_rows(shared)
        keys = users[path_links].astype(np.int64) * counts.shape[1] + shared.indices
        pair_keys, path_pairs = np.unique(keys, return_inverse=True)
        pairs = sp.csr_array((np.ones(len(pair_keys)), np.divmod(pair_keys, counts.shape[1])), counts.shape)

        path_values = (links.data[path_links] * shared.data).astype(np.float32)
        totals = (links.data * sources.sum(axis=1)[links.indices]).astype(np.float32)
        return cls(
            users=jax.device_put(users),
            sources=jax.device_put(links.indices.astype(np.int32)),
            totals=jax.device_put(totals),
            paths=Paths(*jax.device_put((path_links, path_pairs.astype(np.int32), path_values))),
            pairs=Lookup.of(pairs),
            weights=jax.device_put(np.ones(links.nnz, np.float32)),
        )

    @property
    def n_links(self) -> int:
        return len(self.users)

    def weighted(self, weights: ArrayLike) -> "SparseRate":
        """With a weight for each link, or one for them all."""
        if jnp.shape(weights) not in ((), (self.n_links,)):
            raise InputError(
                f"Expected a weight for each of {self.n_links:,} links, not {jnp.shape(weights)}."
            )
        return replace(self, weights=jnp.broadcast_to(weights, self.n_links))

    def by_pair(self) -> Lookup:
        """The extra rates of the non-zero counts."""
        terms = self.weights[self.paths.links] * self.paths.values if self.n_links else self.paths.values
        rates = jax.ops.segment_sum(terms, self.paths.pairs, len(self.pairs.values))
        return self.pairs._replace(values=rates)

    def by_user(self, n_users: int) -> jax.Array:
        """Each user's sum of the extra rates of all the items."""
        return jax.ops.segment_sum(self.weights * self.totals, self.users, n_users)


def _shared_items(links: sp.csr_array, sources: sp.csr_array, counts: sp.csr_array) -> sp.csr_array:
    """Links × items: the source's values, for the items that the link's user has too."""
    users = entry_rows(links)
    is_used = as_ones(counts)
    costs = np.diff(sources.indptr)[links.indices] + np.diff(counts.indptr)[users] + 1.0
    blocks = [sp.csr_array((0, counts.shape[1]), dtype=np.float32)]
    for block in cost_blocks(costs, _ENTRIES_PER_BLOCK) if links.nnz else ():
        blocks.append(sources[links.indices[block]].multiply(is_used[users[block]]))
    return sp.vstack(blocks, format="csr")
