"""PFEP's network as a Flax module from the items' text to a number for each factor.

Flax is slow to import, so only the declaration and a network of the user's own load this module.
"""

from collections.abc import Callable

import jax
from flax import nnx

from probrec.data.model_data import TextData
from probrec.errors import InputError
from probrec.models.poisson.text_layer import Network, Weights, linear


class TextLayer(nnx.Module):
    """The default linear layer."""

    def __init__(self, weights: Weights) -> None:
        self.names = tuple(weights)
        for name, array in weights.items():
            setattr(self, name, nnx.Param(array))

    def __call__(self, text: TextData) -> jax.Array:
        weights = {name: getattr(self, name)[...] for name in self.names}
        return linear(weights, text)


class OnVectors(nnx.Module):
    """A user's module, or the one that `network(width, factors, rngs=)` makes, on the encoder's vectors."""

    def __init__(self, network: Callable[..., object], width: int, factors: int) -> None:
        if isinstance(network, nnx.Module):
            module: object = nnx.clone(network)
        else:
            module = network(width, factors, rngs=nnx.Rngs(0))
        if not callable(module):
            raise InputError(f"network must be a Flax NNX module or make one, and this makes {module!r}.")
        self.module = module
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
    graph, params, *other_states = nnx.split(module, nnx.Param, ...)
    if jax.tree.leaves(other_states):
        raise InputError("The network may hold only parameters: no batch statistics or random state.")

    def apply(weights: Weights, text: TextData) -> jax.Array:
        state = jax.tree.map(lambda array: array, params)  # a copy, as the next line writes into it
        nnx.replace_by_pure_dict(state, weights)
        return nnx.merge(graph, state, *other_states)(text)

    return Network(nnx.to_pure_dict(params), apply)
