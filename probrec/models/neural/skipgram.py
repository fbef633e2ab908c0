"""Item vectors by skip-gram with negative sampling (Mikolov et al. 2013; Barkan and Koenigstein 2016)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data.feedback import likings
from probrec.data.interactions import Interactions
from probrec.errors import check_count, check_flag
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace
from probrec.models.neural.base import Neural
from probrec.models.neural.layers import Array
from probrec.models.neural.results import MeanVectors, mean_vectors
from probrec.serving.posterior import Point, Posterior
from probrec.sparse.csr import entry_rows

if TYPE_CHECKING:
    from probrec.models.neural.pair_networks import ItemVectors

_GROUP_SIZE = 16  # an example draws so many of one user's items, and as many negatives for them to share
_MIN_GROUPS = 100  # with no more than this, each entry gives an example, and not each group of entries
_NOISE_TABLE_SIZE = 1 << 20
_NOISE_POWER = 0.75


class Sentences(NamedTuple):
    items: Array  # each user's in turn
    starts: Array  # by example: where its user's items begin
    lengths: Array  # by example: how many they are
    noise: Array  # a table of items, in which a uniform draw is a negative
    is_used: Array  # by item


@dataclass(frozen=True, kw_only=True)
class SkipGram(Neural[Sentences, "ItemVectors"]):
    """Item vectors for "similar items": each user's items are a sentence, with an unbounded window.

        i and j are a user's, and not a random pair ~ Bernoulli(logit vectors[i] · contexts[j])

    Args:
        negatives: Random pairs for each real one. Their items are drawn by popularity to the power 0.75.
        high_only: Use only the ratings above the mean.
    """

    name = "skip-gram"
    result_kind = MeanVectors
    default_batch_size = 256
    default_epochs = 2
    min_updates = 200
    space: ClassVar[SearchSpace] = {"dimensions": (16, 256), "negatives": (1, 20)}

    dimensions: int = 100
    negatives: int = 5
    high_only: bool = False
    learning_rate: float = 0.04
    weight_decay: float = 0.7
    drop_rate: float = 0.0

    def __call__(self, inputs: Sentences, rows: jax.Array) -> None:
        item_draws, noise_draws = jax.random.uniform(numpyro.prng_key(), (2, len(rows), _GROUP_SIZE))
        places = (item_draws * inputs.lengths[rows, None]).astype(int)
        groups = inputs.items[inputs.starts[rows, None] + places]
        negatives = inputs.noise[(noise_draws * len(inputs.noise)).astype(int)]

        real_logits, random_logits = self.network(inputs)(groups, negatives)  # examples × group × group
        is_pair = groups[:, :, None] != groups[:, None]
        # The shared negatives are weighted to stand for `self.negatives` to each real pair.
        weights = is_pair.sum(2, keepdims=True) * (self.negatives / _GROUP_SIZE)
        with self.minibatch_scale(inputs, len(rows)):
            numpyro.sample("real", dist.BernoulliLogits(real_logits).mask(is_pair).to_event(), obs=1.0)
            numpyro.factor("random", (weights * jax.nn.log_sigmoid(-random_logits)).sum())

    @property
    def reads_low_ratings(self) -> bool:
        return self.high_only

    def inputs(self, data: Interactions, options: FitOptions) -> Sentences:
        threshold = data.matrix.data.mean(dtype=float) if self.high_only else None
        used = likings(data.matrix, threshold)
        entries_per_example = _GROUP_SIZE if used.nnz > _MIN_GROUPS * _GROUP_SIZE else 1
        users = entry_rows(used)[::entries_per_example]
        counts = np.bincount(used.indices, minlength=data.n_items)
        return Sentences(
            items=used.indices,
            starts=used.indptr[users],
            lengths=np.diff(used.indptr)[users],
            noise=_noise_table(counts),
            is_used=counts > 0,
        )

    def n_examples(self, inputs: Sentences) -> int:
        return len(inputs.starts)

    def module(self, inputs: Sentences) -> "ItemVectors":
        from probrec.models.neural.pair_networks import ItemVectors

        return ItemVectors(len(inputs.is_used), self.dimensions)

    def summarise(self, module: "ItemVectors", inputs: Sentences) -> Mapping[str, Array]:
        """Vector plus context, centred and of length 1, or 0 for an item that was never seen."""
        is_used = inputs.is_used[:, None]
        vectors = (module.vectors.embedding[...] + module.contexts.embedding[...]) * is_used
        centre = vectors.sum(0) / is_used.sum()
        centred = (vectors - centre) * is_used
        lengths = jnp.linalg.norm(centred, axis=1, keepdims=True)
        return {"item_factors": centred / (lengths + 1e-20)}

    def data_sites(self, posterior: Posterior, data: Interactions) -> Posterior:
        return {"user_factors": Point(mean_vectors(data.likings().matrix, posterior["item_factors"].mean))}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("dimensions")
        self._check(check_count, "negatives")
        self._check(check_flag, "high_only")


def _noise_table(counts: np.ndarray) -> np.ndarray:
    """Each item fills a share of the table, in proportion to a power of its count."""
    cumulative = np.cumsum(counts**_NOISE_POWER)
    midpoints = (np.arange(_NOISE_TABLE_SIZE) + 0.5) * cumulative[-1] / _NOISE_TABLE_SIZE
    return np.searchsorted(cumulative, midpoints).astype(np.int32)
