"""ProfileDNN: a pair network on profiles of the users' and the items' ratings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import numpy as np
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.errors import check_flag
from probrec.inference.options import FitOptions
from probrec.models.base import SearchSpace
from probrec.models.engines import run_engine
from probrec.models.neural import profiles
from probrec.models.neural.layers import Array, Features, PairFeatures
from probrec.models.neural.pairs import PairModel, Pairs, standard_pairs
from probrec.models.neural.results import Profiles
from probrec.models.neural.skipgram import SkipGram

if TYPE_CHECKING:
    from probrec.models.neural.pair_networks import PairNetwork


@dataclass(frozen=True, kw_only=True)
class ProfileDNN(PairModel["ProfileInputs"]):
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
    result_kind = Profiles
    space: ClassVar[SearchSpace] = {
        "dimensions": (16, 128),
        "weight_decay": (0.03, 3.0),
        "drop_rate": (0.01, 0.5),
    }

    dimensions: int = 100
    high_only: bool = True
    item_weights: bool = True
    drop_rate: float = 0.3

    def features(
        self, inputs: "ProfileInputs", users: Array, items: Array, left_out: Array | None = None
    ) -> PairFeatures:
        user_sums = inputs.user_sums[users]
        item_sums = inputs.item_sums[items]
        vectors = inputs.vectors[items]
        if left_out is not None:
            user_sums = user_sums - profiles.user_terms(left_out, vectors, inputs.item_means[items])
            item_sums = item_sums - profiles.rating_terms(left_out, inputs.user_means[users])
        user = Features(users, profiles.of_users(user_sums))
        item = Features(items, profiles.of_items(item_sums, vectors))
        return PairFeatures(user, item)

    @property
    def predicts_ratings(self) -> bool:
        return True

    def skip_gram(self) -> SkipGram:
        return SkipGram(dimensions=self.dimensions, high_only=self.high_only)

    def inputs(self, data: Interactions, options: FitOptions) -> "ProfileInputs":
        """The vectors come from a fit of skip-gram, with its own defaults."""
        defaults = replace(options, chains=1, steps=None, validation=None, batch_size=None, optimizer=None)
        skip_gram = run_engine(self.skip_gram(), data, defaults)
        vectors = skip_gram.result.posterior["item_factors"].mean[0]
        return ProfileInputs.of(standard_pairs(data), vectors)

    def module(self, inputs: "ProfileInputs") -> "PairNetwork":
        from probrec.models.neural.pair_networks import PairNetwork, ProfileTower

        dimensions = inputs.vectors.shape[1]
        n_ids = inputs.n_items if self.item_weights else 0
        user = ProfileTower(profiles.user_width(dimensions), self.width, self.factors)
        item = ProfileTower(profiles.item_width(dimensions), self.width, self.factors, n_ids)
        return PairNetwork(user, item, self.activation)

    def summarise(self, module: "PairNetwork", inputs: "ProfileInputs") -> Mapping[str, Array]:
        for_new_users = {"item_vectors": inputs.vectors, "item_means": inputs.item_means}
        return {**super().summarise(module, inputs), **for_new_users}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(check_flag, "item_weights")
        self.skip_gram()  # it checks its own settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProfileInputs(Pairs):
    """The pairs, and all that their profiles are made from."""

    vectors: Array  # items × dimensions
    user_means: Array
    item_means: Array
    user_sums: Array
    item_sums: Array

    @classmethod
    def of(cls, ratings: sp.coo_array, vectors: np.ndarray) -> Self:
        """From standardised ratings."""
        user_means = profiles.shrunk_means(ratings)
        item_means = profiles.shrunk_means(ratings.T)
        return cls(
            users=ratings.row,
            items=ratings.col,
            values=ratings.data,
            n_users=len(user_means),
            n_items=len(item_means),
            vectors=vectors,
            user_means=user_means,
            item_means=item_means,
            user_sums=profiles.user_sums(ratings, vectors, item_means),
            item_sums=profiles.item_sums(ratings, user_means),
        )
