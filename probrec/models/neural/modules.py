"""Flax's layers as the neural models use them. The engine draws the first weights, so their seed is idle."""

from flax import nnx


def dense(n_inputs: int, n_outputs: int) -> nnx.Linear:
    """At full precision, so that a GPU trains the function that NumPy serves."""
    return nnx.Linear(n_inputs, n_outputs, precision="highest", rngs=nnx.Rngs(0))


def embedding(n_rows: int, width: int) -> nnx.Embed:
    return nnx.Embed(n_rows, width, rngs=nnx.Rngs(0))
