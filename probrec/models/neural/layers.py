"""The forward passes that training and serving share, for JAX's arrays or NumPy's. Units are the last axis.

A layer is any function of an array: one of Flax's in training, and a `Dense` of saved weights in serving.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar, Union

import numpy as np
from scipy.special import expit

from probrec.serving.posterior import Posterior

if TYPE_CHECKING:
    import jax

NETWORK_SITE = "network$params"  # NumPyro's name for the weights of the module "network"
PAIR_LAYERS = 3

_PROFILE_SHRINKAGE = 4  # it starts a profile's factors and bias small, as an embedding's are

Array: TypeAlias = Union[np.ndarray, "jax.Array"]
Units = TypeVar("Units", np.ndarray, "jax.Array")  # one of the two throughout
Layer: TypeAlias = Callable[[Units], Units]


def keep_all(units: Units) -> Units:
    """No dropout."""
    return units


def relu(units: np.ndarray) -> np.ndarray:
    return np.maximum(units, 0)


HOST_ACTIVATIONS: dict[str, Layer[np.ndarray]] = {"relu": relu, "sigmoid": expit}


def saved_weight(posterior: Posterior, path: str) -> np.ndarray:
    """One array of the module, such as "coder.encoder.kernel". Axis 0 is the chain."""
    return posterior[f"{NETWORK_SITE}.{path}"].mean


@dataclass(frozen=True)
class Dense:
    """A trained layer in NumPy, for all the chains at once."""

    kernel: np.ndarray  # chains × inputs × outputs
    bias: np.ndarray  # chains × outputs

    @classmethod
    def saved(cls, posterior: Posterior, path: str) -> "Dense":
        return cls(saved_weight(posterior, f"{path}.kernel"), saved_weight(posterior, f"{path}.bias"))

    def __call__(self, units: np.ndarray) -> np.ndarray:
        return units @ self.kernel + self.bias[:, None]


class Features(NamedTuple):
    """What a tower reads of some users, or of some items."""

    ids: Array
    profiles: Array | None = None


class PairFeatures(NamedTuple):
    user: Features
    item: Features


@dataclass(frozen=True)
class Side(Generic[Units]):
    """What some users, or some items, bring to the score of a pair."""

    hidden: Units  # their part of the first layer
    factors: Units
    bias: Units

    @classmethod
    def split(cls, outputs: Units, width: int) -> "Side[Units]":
        """From `width` hidden units, the factors and one bias, side by side."""
        xp = outputs.__array_namespace__()
        return cls(*xp.split(outputs, [width, outputs.shape[-1] - 1], axis=-1))

    def sites(self, side: str) -> dict[str, Units]:
        return {f"{side}_hidden": self.hidden, f"{side}_factors": self.factors, f"{side}_bias": self.bias}


def profile_tower(layer: Layer[Units], profiles: Units, width: int) -> Side[Units]:
    side = Side.split(layer(profiles), width)
    return Side(side.hidden, side.factors / _PROFILE_SHRINKAGE, side.bias / _PROFILE_SHRINKAGE)


def pair_layers(
    layers: Sequence[Layer[Units]], activation: Layer[Units], hidden: Units, drop: Layer[Units] = keep_all
) -> Units:
    """From the sum of a user's and an item's hidden units to one number."""
    hidden = layers[0](drop(activation(hidden)))
    for layer in layers[1:]:
        hidden = layer(activation(hidden))
    return hidden[..., 0]


class RatingsBranch(NamedTuple, Generic[Units]):
    """An embedding of the row, with a small autoencoder of its own added to it."""

    embedding: Units  # items × width
    narrow: Layer[Units]
    widen: Layer[Units]


@dataclass(frozen=True)
class Coder(Generic[Units]):
    """The autoencoder's first half. It has either branch, or both."""

    ratings: RatingsBranch[Units] | None
    side: Layer[Units] | None
    encoder: Layer[Units]
    relu: Layer[Units]

    def __call__(self, used: Units, item_side: Units, drop: Layer[Units] = keep_all) -> Units:
        """Users' codes, from their 0/1 rows and what the items' genres and titles say."""
        xp = used.__array_namespace__()
        lengths = xp.maximum(used.sum(-1, keepdims=True), 1)
        rows = used * (1 / xp.sqrt(lengths))
        branches = []
        if self.ratings is not None:
            embedded = rows @ self.ratings.embedding
            narrowed = drop(self.relu(self.ratings.narrow(embedded)))
            branches.append(embedded + self.ratings.widen(narrowed))
        if self.side is not None:
            mean_side = rows @ item_side * rows.max(-1, keepdims=True)  # each factor holds 1 / √length
            branches.append(self.relu(self.side(mean_side)))
        return drop(xp.tanh(self.encoder(xp.concat(branches, axis=-1))))
