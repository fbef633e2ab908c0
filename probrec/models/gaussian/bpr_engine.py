"""Adam for BPR. Each step sees every used pair, against a few fresh negatives a user."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from probrec.data.interactions import Interactions
from probrec.inference.engine import repeat
from probrec.models.gaussian.bpr import BPR
from probrec.models.gaussian.wmf_engine import Factors, PointFactors
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.pairs import Unused, preference_sum

_OPTIMIZER = optax.adam(lambda step: 0.1 / (1 + step / 30), b1=0.8, b2=0.95)


class State(NamedTuple):
    theta: jax.Array
    beta: jax.Array
    adam: Any
    key: jax.Array


class BPRAscent(PointFactors):
    method, window = "adam", 10

    def __init__(self, model: BPR, data: Interactions) -> None:
        super().__init__(model, data)
        self._unused = Unused.of(data.matrix)

    def init(self, rng: np.random.Generator) -> State:
        theta, beta = factors = jax.device_put(tuple(self.noise(rng, 0.1)))
        return State(
            theta,
            beta,
            jax.jit(_OPTIMIZER.init)(factors),
            jax.device_put(rng.integers(2**32, size=2, dtype=np.uint32)),
        )

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        state, logs = _advance(
            state,
            steps,
            self.data.counts,
            self._unused,
            float(self.model.regularization),
            self.model.negatives,
        )
        return state, np.asarray(logs) + self.constant


@partial(jit, donate_argnums=0, static_argnames="count")
def _advance(
    state: State, steps: int, counts: SparseCounts, unused: Unused, precision: float, count: int
) -> tuple[State, jax.Array]:
    def loss(factors: Factors, negatives: jax.Array) -> jax.Array:
        squares = sum(column_sums((x**2).sum(1)) for x in factors)
        return precision * squares / 2 - preference_sum(counts, negatives, *factors)

    def step(state: State) -> tuple[State, jax.Array]:
        factors, (key, draw_key) = (state.theta, state.beta), jax.random.split(state.key)
        value, slopes = jax.value_and_grad(loss)(factors, unused.draw(draw_key, count))
        changes, adam = _OPTIMIZER.update(slopes, state.adam)
        theta, beta = optax.apply_updates(factors, changes)
        return State(theta, beta, adam, key), -value

    return repeat(step, state, steps)
