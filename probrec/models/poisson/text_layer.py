"""PFEP's network as a function of its weights. By default it is one linear layer on the items' text."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.model_data import TextData
from probrec.sparse.compiler import jit

Weights: TypeAlias = dict[str, jax.Array]  # a network of the user's own nests further dicts in this
Apply: TypeAlias = Callable[[Weights, TextData], jax.Array]  # it gives items × factors


class Network(NamedTuple):
    first_weights: Weights
    apply: Apply


def linear_network(text: TextData, factors: int, diagonal: bool) -> Network:
    """A layer that starts with equal outputs for all factors. The last axis of each weight is the factor."""
    weights = {"bias": np.full(factors, 1 / factors, np.float32)}
    if text.words is not None:
        weights["words"] = np.zeros((text.words.shape[1], factors), np.float32)
    if text.vectors is not None:
        shape = (factors,) if diagonal else (text.vectors.shape[1], factors)
        weights["vectors"] = np.zeros(shape, np.float32)
    with jax.ensure_compile_time_eval():  # the declaration makes its network while it is traced
        return Network(jax.device_put(weights), linear)


def linear(weights: Weights, text: TextData) -> jax.Array:
    outputs = weights["bias"]
    if text.words is not None:
        outputs += text.words @ weights["words"]
    if text.vectors is None:
        return outputs
    if weights["vectors"].ndim == 1:  # the diagonal layer
        return outputs + text.vectors * weights["vectors"]
    return outputs + jnp.matmul(text.vectors, weights["vectors"], precision="highest")


@partial(jit, static_argnames="apply")
def run_network(apply: Apply, weights: Weights, text: TextData) -> jax.Array:
    """The network's outputs, from a compilation that every fit of the linear layer shares."""
    return apply(weights, text)


def sum_of_squares(weights: Weights) -> jax.Array:
    return sum((jnp.square(array).sum() for array in jax.tree.leaves(weights)), start=jnp.asarray(0.0))
