"""Networks that score one (user, item) pair at a time: ProfileDNN, and NeuMF (He et al. 2017)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probrec.data.interactions import Interactions
from probrec.errors import check_choice, check_count, check_flag
from probrec.models.gaussian.mf import Scale
from probrec.models.neural import profiles
from probrec.models.neural.base import EitherTask, Inputs, Neural, dropping
from probrec.models.neural.skipgram import SkipGram

_NEGATIVES = 4


@dataclass(frozen=True, kw_only=True)
class PairModel(Neural):
    """score = three layers of shrinking width on both sides' features, plus a product of their factors."""

    usual_batch = 1024

    width: int = 64
    factors: int = 32
    activation: str = "relu"

    def __call__(self, inputs: Inputs, rows: jax.Array) -> None:
        users, items, values = (inputs[name][rows] for name in ("users", "items", "values"))
        if not self.predicts_ratings:
            others = jax.random.randint(
                numpyro.prng_key(), (_NEGATIVES * len(rows),), 0, len(inputs["item_means"])
            )
            users, items = jnp.tile(users, 1 + _NEGATIVES), jnp.append(items, others)
            values = jnp.arange(len(items)) < len(rows)
        scores = self.network(inputs)(*self.features(inputs, users, items, values), dropping(self.drop_rate))
        likelihood = dist.Normal(scores, 1.0) if self.predicts_ratings else dist.BernoulliLogits(scores)
        with (
            numpyro.handlers.scale(scale=self.examples(inputs) / len(rows)),
            numpyro.plate("pair", len(items)),
        ):
            numpyro.sample("ratings", likelihood, obs=values.astype(float))

    def features(self, inputs: Inputs, users: Any, items: Any, own: Any = None) -> tuple[Any, Any]:
        """For each side, its indices and its numbers. `own` are the pairs' ratings, to be left out."""
        return (users, None), (items, None)

    def inputs(self, data: Interactions) -> Inputs:
        pairs, scale = data.matrix.tocoo(), Scale.of(data.matrix.data, True)
        standard = scale.standard(pairs.data)
        inputs = {"users": pairs.row, "items": pairs.col, "values": standard}
        return inputs | {
            "user_means": profiles.shrunk_means(pairs.row, standard, data.n_users),
            "item_means": profiles.shrunk_means(pairs.col, standard, data.n_items),
        }

    def examples(self, inputs: Inputs) -> int:
        return len(inputs["values"])

    def summarise(self, module: Any, inputs: Inputs) -> dict[str, jax.Array]:
        everyone = (jnp.arange(len(inputs[name])) for name in ("user_means", "item_means"))
        users, items = self.features(inputs, *everyone)
        return module.user.sites("user", *users) | module.item.sites("item", *items)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_widths("width")
        check_count("factors", self.factors, least=0)
        self._check_widths(*["factors"] * bool(self.factors))
        check_choice("activation", self.activation, ("relu", "sigmoid"))


@dataclass(frozen=True, kw_only=True)
class NeuMF(PairModel, EitherTask):
    """Neural matrix factorization, for ratings or lists: a network and a product, on embeddings of the ids.

    Args:
        factors: Of the product. 0 leaves it out, which gives the plain DNN on ids.
        width: Of the first layer. Each of the next two has half as many units.
        task: "ratings" or "lists". By default, ratings if the data has them.
    """

    name = "neumf"
    usual_epochs = 12
    space: ClassVar = {"factors": (8, 64), "weight_decay": (0.03, 3.0), "drop_rate": (0.01, 0.5)}

    def module(self, inputs: Inputs) -> Any:
        from probrec.models.neural.pair_networks import PairNetwork, Tower

        user, item = (
            Tower(len(inputs[name]), 0, self.width, self.factors) for name in ("user_means", "item_means")
        )
        return PairNetwork(user, item, self.activation)


@dataclass(frozen=True, kw_only=True)
class ProfileDNN(PairModel):
    """Predicts ratings from profiles built of skip-gram item vectors, so a new user needs no refit.

        user = [mean vector of their high items, that of their low items, their mean rating]
        item = [its vector, its mean rating]
        standardised rating ~ Normal(network(user, item), 1), with that rating left out of both profiles

    Args:
        dimensions, high_only: Of the skip-gram vectors.
        factors: Of a product of the two profiles, each projected. The paper has none.
        item_weights: Let each item adjust its projection by weights of its own. The paper has none.
        activation: "relu", or the paper's "sigmoid".
    """

    name = "profile-dnn"
    predicts_ratings = True
    usual_epochs = 12
    space: ClassVar = {"dimensions": (16, 128), "weight_decay": (0.03, 3.0), "drop_rate": (0.01, 0.5)}

    dimensions: int = 100
    high_only: bool = True
    item_weights: bool = True
    drop_rate: float = 0.3

    def skip_gram(self) -> SkipGram:
        return SkipGram(dimensions=self.dimensions, high_only=self.high_only)

    def with_profiles(self, inputs: Inputs, vectors: np.ndarray) -> Inputs:
        inputs = inputs | {"vectors": vectors}
        ratings = inputs["users"], inputs["items"], inputs["values"]
        return inputs | {
            "user_sums": profiles.user_sums(
                *ratings, len(inputs["user_means"]), vectors, inputs["item_means"]
            ),
            "item_sums": profiles.item_sums(*ratings, len(vectors), inputs["user_means"]),
        }

    def features(self, inputs: Inputs, users: Any, items: Any, own: Any = None) -> tuple[Any, Any]:
        user_sums, item_sums, vectors = (
            inputs["user_sums"][users],
            inputs["item_sums"][items],
            inputs["vectors"][items],
        )
        if own is not None:
            user_sums -= profiles.user_terms(own, vectors, inputs["item_means"][items])
            item_sums -= profiles.rating_terms(own, inputs["user_means"][users])
        return (None, profiles.of_user(user_sums)), (items, profiles.of_item(item_sums, vectors))

    def summarise(self, module: Any, inputs: Inputs) -> dict[str, jax.Array]:
        return super().summarise(module, inputs) | {
            "item_vectors": inputs["vectors"],
            "item_means": inputs["item_means"],
        }

    def module(self, inputs: Inputs) -> Any:
        from probrec.models.neural.pair_networks import PairNetwork, Tower

        (n_items, dimensions), widths = inputs["vectors"].shape, (self.width, self.factors)
        user, item = (
            Tower(0, 2 * dimensions + 3, *widths),
            Tower(n_items * self.item_weights, dimensions + 3, *widths),
        )
        return PairNetwork(user, item, self.activation)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(check_flag, "item_weights")
        self.skip_gram()
