"""Item vectors by skip-gram with negative sampling (Mikolov et al. 2013; Barkan and Koenigstein 2016)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

from probrec.data.feedback import likings
from probrec.data.interactions import Interactions
from probrec.errors import check_count, check_flag
from probrec.models.neural.base import Inputs, Neural
from probrec.sparse.csr import as_ones, entry_rows

_GROUP = 16  # items drawn from one user, all of whose pairs are used. They share as many negatives
_TABLE = 1 << 20


@dataclass(frozen=True, kw_only=True)
class SkipGram(Neural):
    """Item vectors for "similar items": each user's items are a sentence, with an unbounded window.

        i and j are a user's, and not a random pair ~ Bernoulli(logit vectors[i] · contexts[j])

    Args:
        negatives: Random pairs for each real one. Their items are drawn by popularity to the power 0.75.
        high_only: Use only the ratings above the mean.
    """

    name = "skip-gram"
    usual_batch, usual_epochs, fewest_updates = 256, 2, 200
    space: ClassVar = {"dimensions": (16, 256), "negatives": (1, 20)}

    dimensions: int = 100
    negatives: int = 5
    high_only: bool = False
    learning_rate: float = 0.04
    weight_decay: float = 0.7
    drop_rate: float = 0.0

    def __call__(self, inputs: Inputs, rows: jax.Array) -> None:
        first, length = inputs["spans"][rows].T
        places = jax.random.uniform(numpyro.prng_key(), (2, len(rows), _GROUP))
        items = inputs["items"][first[:, None] + (places[0] * length[:, None]).astype(int)]
        pool = inputs["noise"][(places[1] * len(inputs["noise"])).astype(int)]
        real, random = self.network(inputs)(items, pool)
        is_pair = items[:, :, None] != items[:, None]
        with numpyro.handlers.scale(scale=self.examples(inputs) / len(rows)):
            numpyro.sample("real", dist.BernoulliLogits(real).mask(is_pair).to_event(), obs=1.0)
            weights = is_pair.sum(2, keepdims=True) * (self.negatives / _GROUP)
            numpyro.factor("random", (weights * jax.nn.log_sigmoid(-random)).sum())

    def inputs(self, data: Interactions) -> Inputs:
        used = self.sentences(data.matrix)
        owners = entry_rows(used)[:: _GROUP if used.nnz > 100 * _GROUP else 1]
        shares = np.cumsum(np.bincount(used.indices, minlength=data.n_items) ** 0.75)
        return {
            "items": used.indices,
            "spans": np.stack([used.indptr[owners], np.diff(used.indptr)[owners]], 1),
            "noise": np.searchsorted(shares, (np.arange(_TABLE) + 0.5) * shares[-1] / _TABLE).astype(
                np.int32
            ),
            "is_used": np.diff(shares, prepend=0) > 0,
        }

    def sentences(self, values: sp.csr_array) -> sp.csr_array:
        return likings(values, values.data.mean(dtype=float) if self.high_only else None)

    @property
    def reads_low_ratings(self) -> bool:  # type: ignore[override]
        return self.high_only

    def examples(self, inputs: Inputs) -> int:
        return len(inputs["spans"])

    def module(self, inputs: Inputs) -> Any:
        from probrec.models.neural.pair_networks import ItemVectors

        return ItemVectors(len(inputs["is_used"]), self.dimensions)

    def summarise(self, module: Any, inputs: Inputs) -> dict[str, jax.Array]:
        """Vector plus context, centred and of length 1, or 0 for an item that was never seen."""
        is_used = inputs["is_used"][:, None]
        vectors = (module.vectors.embedding[...] + module.contexts.embedding[...]) * is_used
        vectors = (vectors - vectors.sum(0) / is_used.sum()) * is_used
        return {"item_factors": vectors / (jnp.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20)}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("dimensions")
        self._check(check_count, "negatives")
        self._check(check_flag, "high_only")


def mean_vectors(values: Any, vectors: np.ndarray) -> np.ndarray:
    """Chains × users × dimensions: the mean of each user's items' vectors."""
    lengths = np.maximum(np.diff(values.indptr), 1).astype(np.float32)[:, None]
    return np.stack([as_ones(values) @ chain / lengths for chain in vectors])
