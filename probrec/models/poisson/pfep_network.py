"""PFEP's network as a Flax module from the items' text to a number for each factor."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from probrec.errors import InputError
from probrec.models.poisson.text_layer import Weights, linear
from probrec.sparse.counts import TextData

Network = tuple[Weights, Callable[[Weights, TextData], jax.Array]]


class TextLayer(nnx.Module):
    def __init__(self, weights: Weights) -> None:
        self.names = tuple(weights)
        for name, array in weights.items():
            setattr(self, name, nnx.Param(jax.numpy.asarray(array)))

    def __call__(self, text: TextData) -> jax.Array:
        return linear({name: getattr(self, name)[...] for name in self.names}, text)


class OnVectors(nnx.Module):
    """A user's module, or the one that `network(width, factors, rngs=)` makes, on the encoder's vectors."""

    def __init__(self, network: Any, width: int, factors: int) -> None:
        is_module = isinstance(network, nnx.Module)
        self.module = nnx.clone(network) if is_module else network(width, factors, rngs=nnx.Rngs(0))
        self.factors = factors

    def __call__(self, text: TextData) -> jax.Array:
        assert text.vectors is not None
        expected = f"The network must turn items × {text.vectors.shape[1]} into items × {self.factors}"
        try:
            outputs = self.module(text.vectors)
        except TypeError as error:
            raise InputError(f"{expected} ({error}).") from error
        if outputs.shape != (len(text.vectors), self.factors):
            raise InputError(f"{expected}, not into {outputs.shape}.")
        return outputs


def as_function(module: nnx.Module) -> Network:
    graph, params, *others = nnx.split(module, nnx.Param, ...)
    if jax.tree.leaves(others):
        raise InputError("The network may hold only parameters: no batch statistics or random state.")

    def apply(weights: Weights, text: TextData) -> jax.Array:
        state = jax.tree.map(lambda x: x, params)
        nnx.replace_by_pure_dict(state, weights)
        return nnx.merge(graph, state, *others)(text)

    return nnx.to_pure_dict(params), apply
