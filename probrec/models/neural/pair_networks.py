"""The Flax modules of NeuMF, ProfileDNN and skip-gram. Their attributes' names are in model files."""

from dataclasses import replace
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx

from probrec.models.neural.layers import (
    PAIR_LAYERS,
    Features,
    Layer,
    PairFeatures,
    Side,
    pair_layers,
    profile_tower,
)
from probrec.models.neural.modules import dense, embedding

_ACTIVATIONS: dict[str, Layer[jax.Array]] = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid}


class IdTower(nnx.Module):
    """A user's or an item's side of a pair is an embedding of its id."""

    def __init__(self, n_ids: int, width: int, factors: int) -> None:
        self.width = width
        self.of_ids = embedding(n_ids, width + factors + 1)

    def __call__(self, features: Features) -> Side[jax.Array]:
        return Side.split(self.of_ids(jnp.asarray(features.ids)), self.width)


class ProfileTower(nnx.Module):
    """A side is a projection of its profile. With `n_ids`, each id adjusts its factors."""

    def __init__(self, profile_width: int, width: int, factors: int, n_ids: int = 0) -> None:
        self.width = width
        self.of_numbers = dense(profile_width, width + factors + 1)
        # An id that adjusted more than the factors would unmask a rating that is left out of a mean.
        self.of_ids = embedding(n_ids, factors) if n_ids and factors else None

    def __call__(self, features: Features) -> Side[jax.Array]:
        assert features.profiles is not None
        side = profile_tower(self.of_numbers, jnp.asarray(features.profiles), self.width)
        if self.of_ids is None:
            return side
        return replace(side, factors=side.factors + self.of_ids(jnp.asarray(features.ids)))


class PairNetwork(nnx.Module):
    def __init__(self, user: IdTower | ProfileTower, item: IdTower | ProfileTower, activation: str) -> None:
        self.user = user
        self.item = item
        self.activation = activation
        widths = [max(user.width // 2**number, 1) for number in range(PAIR_LAYERS)]
        self.layers = nnx.List([dense(n_inputs, n_outputs) for n_inputs, n_outputs in pairwise([*widths, 1])])

    def __call__(self, features: PairFeatures, drop: Layer[jax.Array]) -> jax.Array:
        """The score of each pair."""
        user = self.user(features.user)
        item = self.item(features.item)
        output = pair_layers(
            list(self.layers), _ACTIVATIONS[self.activation], user.hidden + item.hidden, drop
        )
        product = drop(user.factors * item.factors).sum(1)
        return output + user.bias[:, 0] + item.bias[:, 0] + product


class ItemVectors(nnx.Module):
    def __init__(self, n_items: int, dimensions: int) -> None:
        self.vectors = embedding(n_items, dimensions)
        self.contexts = embedding(n_items, dimensions)

    def __call__(self, groups: jax.Array, negatives: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits of each item with those of its group, and with its group's negatives."""
        vectors = self.vectors(groups)
        return vectors @ self.contexts(groups).mT, vectors @ self.contexts(negatives).mT
