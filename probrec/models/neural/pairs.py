"""What NeuMF and ProfileDNN share: a network that scores one (user, item) pair at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import check_choice, check_count
from probrec.models.gaussian.scale import Scale
from probrec.models.neural.base import Neural, dropout, weight_counts
from probrec.models.neural.layers import Array, Features, PairFeatures
from probrec.models.neural.scorers import PairScorer
from probrec.serving.posterior import Posterior

if TYPE_CHECKING:
    from probrec.models.neural.pair_networks import PairNetwork

_NEGATIVES = 4  # random items for each real one


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pairs:
    """The training pairs, each of which is an example."""

    users: Array
    items: Array
    values: Array  # standardised
    n_users: int = field(metadata={"static": True})
    n_items: int = field(metadata={"static": True})


PairInputs = TypeVar("PairInputs", bound=Pairs)


@dataclass(frozen=True, kw_only=True)
class PairModel(Neural[PairInputs, "PairNetwork"]):
    """score = three layers of shrinking width on both sides' features, plus a product of their factors."""

    default_batch_size = 1024
    default_epochs = 12

    width: int = 64
    factors: int = 32
    activation: str = "relu"

    def __call__(self, inputs: PairInputs, rows: jax.Array) -> None:
        users = inputs.users[rows]
        items = inputs.items[rows]
        values = inputs.values[rows]
        if not self.predicts_ratings:
            negatives = jax.random.randint(numpyro.prng_key(), (_NEGATIVES * len(rows),), 0, inputs.n_items)
            users = jnp.tile(users, 1 + _NEGATIVES)
            items = jnp.append(items, negatives)
            values = jnp.arange(len(items)) < len(rows)  # the real pairs come first

        features = self.features(inputs, users, items, left_out=values)
        scores = self.network(inputs)(features, dropout(self.drop_rate))
        likelihood = dist.Normal(scores, 1.0) if self.predicts_ratings else dist.BernoulliLogits(scores)
        with self.minibatch_scale(inputs, len(rows)), numpyro.plate("pair", len(items)):
            numpyro.sample("ratings", likelihood, obs=values.astype(float))

    def features(
        self, inputs: PairInputs, users: Array, items: Array, left_out: Array | None = None
    ) -> PairFeatures:
        """What the two towers read. `left_out` has the pairs' own values, which they must not see."""
        return PairFeatures(Features(users), Features(items))

    def n_examples(self, inputs: PairInputs) -> int:
        return len(inputs.values)

    def summarise(self, module: "PairNetwork", inputs: PairInputs) -> Mapping[str, Array]:
        features = self.features(inputs, jnp.arange(inputs.n_users), jnp.arange(inputs.n_items))
        users = module.user(features.user)
        items = module.item(features.item)
        return users.sites("user") | items.sites("item")

    def scorer(self, posterior: Posterior) -> PairScorer:
        return PairScorer.of(posterior, self.activation)

    def describe_size(self, posterior: Posterior) -> str:
        kernels = [size for site, size in weight_counts(posterior).items() if site.endswith("kernel")]
        products = sum(kernels) + self.factors
        return f"{super().describe_size(posterior)}, {2 * products:,} FLOPs a pair"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("width")
        check_count("factors", self.factors, least=0)
        if self.factors:
            self._check_widths("factors")
        check_choice("activation", self.activation, ("relu", "sigmoid"))


def standard_pairs(data: Interactions) -> sp.coo_array:
    """Users × items, less the mean value and over the spread."""
    pairs = data.matrix.tocoo()
    standard = Scale.of(pairs.data, centred=True).standard(pairs.data)
    return sp.coo_array((standard, pairs.coords), pairs.shape)
