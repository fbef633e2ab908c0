"""PFEP's default network: one linear layer on an item's words and its encoder's vector."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.sparse.counts import TextData
from probrec.sparse.sums import matmul

Weights = dict[str, Any]


def blank_weights(text: TextData, factors: int, diagonal: bool) -> Weights:
    """The last axis of each array is the factor."""
    weights = {"bias": np.full(factors, 1 / factors, np.float32)}
    if text.words is not None:
        weights["words"] = np.zeros((text.words.shape[1], factors), np.float32)
    if text.vectors is not None:
        weights["vectors"] = np.zeros(factors if diagonal else (text.vectors.shape[1], factors), np.float32)
    return weights


def squares(weights: Weights) -> Any:
    return sum(jnp.square(x).sum() for x in jax.tree.leaves(weights))


def linear(weights: Weights, text: TextData) -> jax.Array:
    outputs = weights["bias"]
    if text.words is not None:
        outputs += matmul(text.words, weights["words"])
    if text.vectors is not None and weights["vectors"].ndim == 1:
        outputs += text.vectors * weights["vectors"]
    elif text.vectors is not None:
        outputs += jnp.matmul(text.vectors, weights["vectors"], precision="highest")
    return outputs
