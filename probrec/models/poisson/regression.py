"""Fitting a network to the item factors: least squares with a ridge penalty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from probrec.models.poisson.text_layer import Weights, linear, squares
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import TextData
from probrec.sparse.kernel import product


class Problem(NamedTuple):
    """Minimise Σ_i importance[i] ‖target[i] − network(text)[i]‖² + ridge ‖weights‖²."""

    text: TextData
    importance: jax.Array  # items × 1
    ridge: float


class Fitted(NamedTuple):
    weights: Weights
    outputs: jax.Array


def inverse_curvatures(problem: Problem, weights: Weights) -> Weights:
    """The preconditioner: exact within the vectors, and diagonal for the words."""
    (words, vectors), importance, ridge = problem
    inverses = {"bias": 1 / (importance.sum() + ridge)}
    if words is not None:
        squared = replace(words.by_item, values=words.by_item.values**2)
        inverses["words"] = 1 / (product(squared, words.shape[1], importance) + ridge)
    if vectors is not None:
        identity = jnp.eye(vectors.shape[1], dtype=vectors.dtype)
        gram = jnp.matmul(vectors.T, importance * vectors, precision="highest") + ridge * identity
        is_diagonal = weights["vectors"].ndim == 1
        inverses["vectors"] = 1 / jnp.diag(gram) if is_diagonal else jnp.linalg.pinv(gram, hermitian=True)
    return inverses


def conjugate_gradient(
    problem: Problem, inverses: Weights, fitted: Fitted, target: jax.Array, steps: int
) -> Fitted:
    """For the linear layer. Each factor is a problem of its own, and takes its own step sizes."""
    text, importance, ridge = problem

    def precondition(name: str, x: jax.Array) -> jax.Array:
        return inverses[name] @ x if name == "vectors" and x.ndim == 2 else inverses[name] * x

    def step(_: int, carried: tuple[Fitted, Weights, jax.Array]) -> tuple[Fitted, Weights, jax.Array]:
        (weights, outputs), direction, last_size = carried
        (pull,) = jax.vjp(lambda w: linear(w, text), weights)[1](importance * (target - outputs))
        downhill = _added(pull, -ridge, weights)
        scaled = {name: precondition(name, x) for name, x in downhill.items()}
        size = _dot(downhill, scaled)
        direction = _added(scaled, size / last_size, direction)
        change = linear(direction, text)
        curvature = column_sums(importance * change**2) + ridge * _dot(direction, direction)
        length = _dot(downhill, direction) / (curvature + 1e-30)
        return Fitted(_added(weights, length, direction), outputs + length * change), direction, size + 1e-30

    start = (
        fitted,
        jax.tree.map(jnp.zeros_like, fitted.weights),
        jnp.ones(target.shape[1], fitted.outputs.dtype),
    )
    return jax.lax.fori_loop(0, steps, step, start)[0]


def adam(
    apply: Callable[[Weights, TextData], jax.Array],
    problem: Problem,
    fitted: Fitted,
    target: jax.Array,
    steps: int,
) -> Fitted:
    """For any other network. The step size falls to 0 in each run, so no state is kept between them."""
    import optax

    text, importance, ridge = problem
    optimizer = optax.adam(lambda step: 0.01 * jnp.minimum((step + 1) / 5, 1) * (1 - step / steps), b2=0.99)

    def loss(weights: Weights) -> jax.Array:
        return column_sums(importance * (target - apply(weights, text)) ** 2).sum() + ridge * squares(weights)

    def step(_: int, carried: tuple[Weights, Any]) -> tuple[Weights, Any]:
        changes, state = optimizer.update(jax.grad(loss)(carried[0]), carried[1])
        return optax.apply_updates(carried[0], changes), state

    weights = jax.lax.fori_loop(0, steps, step, (fitted.weights, optimizer.init(fitted.weights)))[0]
    return Fitted(weights, apply(weights, text))


def _added(first: Weights, times: Any, second: Weights) -> Weights:
    return jax.tree.map(lambda a, b: a + times * b, first, second)


def _dot(first: Weights, second: Weights) -> Any:
    """By factor."""
    return sum(
        x * second[name] if x.ndim == 1 else column_sums(x * second[name]) for name, x in first.items()
    )
