"""Adam for BPR. Each step sees every used pair, against a few fresh negatives a user."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax

from probrec.data.interactions import Interactions
from probrec.inference.engine import Engine, repeat
from probrec.models.gaussian.point_factors import Factors, log_normaliser, uniform_noise
from probrec.serving.posterior import Posterior
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.pairs import Unused, preference_sum

_START_WIDTH = 0.1
_OPTIMIZER = optax.adam(lambda step: 0.1 / (1 + step / 30), b1=0.8, b2=0.95)

_init_optimizer = jax.jit(_OPTIMIZER.init)


class State(NamedTuple):
    factors: Factors
    optimizer: optax.OptState
    key: jax.Array


class BPRAscent(Engine[State]):
    objective_name = "log joint"
    window = 10

    def __init__(self, data: Interactions, factors: int, precision: float, negatives: int) -> None:
        self.objective_size = data.matrix.nnz
        self._data = data
        self._unused = Unused.of(data.matrix)
        self._factors = factors
        self._precision = float(precision)
        self._negatives = negatives

    def init(self, rng: np.random.Generator) -> State:
        users = uniform_noise(rng, self._data.n_users, self._factors, _START_WIDTH)
        items = uniform_noise(rng, self._data.n_items, self._factors, _START_WIDTH)
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        factors = Factors(jax.device_put(users), jax.device_put(items))
        return State(factors, _init_optimizer(factors), jax.device_put(key))

    def advance(self, state: State, steps: int) -> tuple[State, np.ndarray]:
        data = self._data
        state, log_joints = _advance(
            state, steps, data.counts, self._unused, self._precision, self._negatives
        )
        constant = log_normaliser(data.n_users + data.n_items, self._factors, self._precision)
        return state, np.asarray(log_joints) + constant

    def posterior(self, state: State) -> Posterior:
        return state.factors.as_posterior(self._data.n_users, self._data.n_items)


@partial(jit, donate_argnums=0, static_argnames="n_negatives")
def _advance(
    state: State, steps: int, counts: SparseCounts, unused: Unused, precision: float, n_negatives: int
) -> tuple[State, jax.Array]:
    def loss(factors: Factors, negatives: jax.Array) -> jax.Array:
        squares = sum(column_sums((side**2).sum(1)) for side in factors)
        return precision * squares / 2 - preference_sum(counts, negatives, factors.users, factors.items)

    def step(state: State) -> tuple[State, jax.Array]:
        next_key, draw_key = jax.random.split(state.key)
        negatives = unused.draw(draw_key, n_negatives)
        value, gradient = jax.value_and_grad(loss)(state.factors, negatives)
        updates, optimizer = _OPTIMIZER.update(gradient, state.optimizer)
        factors = optax.apply_updates(state.factors, updates)
        return State(factors, optimizer, next_key), -value

    return repeat(step, state, steps)
