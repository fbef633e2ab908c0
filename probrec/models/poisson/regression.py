"""Fitting PFEP's network to the item factors: least squares with a ridge penalty."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.model_data import TextData
from probrec.models.poisson.text_layer import Apply, Network, Weights, linear, sum_of_squares
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.kernel import product

_TINY = 1e-30
_ADAM_STEP_SIZE = 0.01
_ADAM_WARM_UP_STEPS = 5


class Regression(NamedTuple):
    """Minimise Σ_i importance[i] ‖target[i] − network(text)[i]‖² + ridge ‖weights‖², for any target."""

    text: TextData
    importance: jax.Array  # items × 1
    ridge: float
    preconditioner: Weights | None = None  # only the linear layer has one

    @classmethod
    def of(cls, network: Network, text: TextData, importance: np.ndarray, ridge: float) -> "Regression":
        regression = cls(text, jnp.asarray(importance[:, None], jnp.float32), float(ridge))
        if network.apply is not linear:
            return regression
        return regression._replace(preconditioner=_inverse_curvatures(regression, network.first_weights))


class NetworkState(NamedTuple):
    weights: Weights
    outputs: jax.Array  # items × factors, at those weights


def regress(
    apply: Apply, regression: Regression, network: NetworkState, target: jax.Array, steps: int
) -> NetworkState:
    """The network after so many steps towards `target`, which is items × factors."""
    if regression.preconditioner is None:
        return _adam(apply, regression, network, target, steps)
    return _conjugate_gradient(regression, regression.preconditioner, network, target, steps)


@jit
def _inverse_curvatures(regression: Regression, weights: Weights) -> Weights:
    """The preconditioner: exact within the vectors, and diagonal for the words."""
    words, vectors = regression.text
    importance = regression.importance
    inverses = {"bias": 1 / (importance.sum() + regression.ridge)}
    if words is not None:
        tiles = words.by_item.resident()
        squared_words = replace(tiles, values=tiles.values**2)
        inverses["words"] = 1 / (product(squared_words, words.shape[1], importance) + regression.ridge)
    if vectors is not None:
        gram = jnp.matmul(vectors.T, importance * vectors, precision="highest")
        gram += regression.ridge * jnp.eye(len(gram), dtype=vectors.dtype)
        is_diagonal = weights["vectors"].ndim == 1
        inverses["vectors"] = 1 / jnp.diag(gram) if is_diagonal else jnp.linalg.pinv(gram, hermitian=True)
    return inverses


class _Search(NamedTuple):
    """What conjugate gradient carries from step to step."""

    network: NetworkState
    direction: Weights
    residual_size: jax.Array  # by factor: residual · preconditioned residual


def _conjugate_gradient(
    regression: Regression, inverses: Weights, network: NetworkState, target: jax.Array, steps: int
) -> NetworkState:
    """For the linear layer. Each factor is a problem of its own, and takes its own step sizes."""
    text, importance, ridge, _ = regression

    def precondition(name: str, array: jax.Array) -> jax.Array:
        is_matrix = name == "vectors" and array.ndim == 2
        return inverses[name] @ array if is_matrix else inverses[name] * array

    def step(_: int, search: _Search) -> _Search:
        weights, outputs = search.network
        _outputs, transposed_layer = jax.vjp(lambda weights: linear(weights, text), weights)
        (error_by_weight,) = transposed_layer(importance * (target - outputs))
        residual = _add_scaled(error_by_weight, -ridge, weights)
        preconditioned = {name: precondition(name, array) for name, array in residual.items()}
        residual_size = _dot_by_factor(residual, preconditioned)
        direction = _add_scaled(preconditioned, residual_size / search.residual_size, search.direction)

        output_change = linear(direction, text)
        curvature = column_sums(importance * output_change**2) + ridge * _dot_by_factor(direction, direction)
        step_size = _dot_by_factor(residual, direction) / (curvature + _TINY)
        moved = NetworkState(_add_scaled(weights, step_size, direction), outputs + step_size * output_change)
        return _Search(moved, direction, residual_size + _TINY)

    no_direction = jax.tree.map(jnp.zeros_like, network.weights)
    start = _Search(network, no_direction, jnp.ones(target.shape[1], network.outputs.dtype))
    return jax.lax.fori_loop(0, steps, step, start).network


def _adam(
    apply: Apply, regression: Regression, network: NetworkState, target: jax.Array, steps: int
) -> NetworkState:
    """For any other network. The step size falls to 0 in each run, so no state is kept between runs."""
    import optax  # it is slow to import

    def step_size(step: jax.Array) -> jax.Array:
        warm_up = jnp.minimum((step + 1) / _ADAM_WARM_UP_STEPS, 1)
        return _ADAM_STEP_SIZE * warm_up * (1 - step / steps)

    def loss(weights: Weights) -> jax.Array:
        errors = target - apply(weights, regression.text)
        squared_error = column_sums(regression.importance * errors**2).sum()
        return squared_error + regression.ridge * sum_of_squares(weights)

    optimizer = optax.adam(step_size, b2=0.99)

    def step(_: int, carry: tuple[Weights, optax.OptState]) -> tuple[Weights, optax.OptState]:
        weights, optimizer_state = carry
        changes, optimizer_state = optimizer.update(jax.grad(loss)(weights), optimizer_state)
        return optax.apply_updates(weights, changes), optimizer_state

    weights, _ = jax.lax.fori_loop(0, steps, step, (network.weights, optimizer.init(network.weights)))
    return NetworkState(weights, apply(weights, regression.text))


def _add_scaled(first: Weights, scale: jax.Array | float, second: Weights) -> Weights:
    """first + scale × second, where the scale may differ by factor."""
    return {name: first[name] + scale * second[name] for name in first}


def _dot_by_factor(first: Weights, second: Weights) -> jax.Array:
    products = [first[name] * second[name] for name in sorted(first)]
    by_factor = [array if array.ndim == 1 else column_sums(array) for array in products]
    return sum(by_factor[1:], start=by_factor[0])
