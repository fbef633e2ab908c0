"""Alternating least squares for WMF, by a few warm-started steps of conjugate gradient."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.loop import repeat
from probrec.inference.posterior import Point, Posterior
from probrec.models.wmf import WMF, gram, used_term
from probrec.serving.scorers import FactorScorer
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import sparse_pass
from probrec.sparse.tiles import Tiles

_GRADIENT_STEPS = 2
Factors = tuple[jax.Array, jax.Array]


class PointFactors:
    """An engine whose state begins with user and item factors under one Normal prior."""

    structure = None

    def __init__(self, model: Any, data: Interactions) -> None:
        self.model, self.data = model.resolve(data), data
        numbers = (data.n_users + data.n_items) * self.model.factors
        self.constant = numbers * math.log(model.regularization / (2 * math.pi)) / 2
        self.objective_size = data.matrix.nnz

    def noise(self, rng: np.random.Generator, scale: float) -> Factors:
        shapes = ((rows, self.model.factors) for rows in self.data.matrix.shape)
        return jax.device_put(
            tuple((rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(scale) for shape in shapes)
        )

    def posterior(self, state: Any) -> Posterior:
        return {
            site: Point(np.array(x)[None])
            for site, x in zip(("user_factors", "item_factors"), state, strict=False)
        }

    def scorer(self, posterior: Posterior) -> FactorScorer:
        return FactorScorer.average(posterior["user_factors"].mean, posterior["item_factors"].mean)


class WMFAscent(PointFactors):
    method, window = "als", 1

    def __init__(self, model: WMF, data: Interactions) -> None:
        super().__init__(model, data)

    def init(self, rng: np.random.Generator) -> Factors:
        return self.noise(rng, 0.3)

    def advance(self, state: Factors, steps: int) -> tuple[Factors, jax.Array]:
        settings = float(self.model.confidence), float(self.model.regularization)
        state, logs = _advance(state, steps, self.data.counts, *settings, _GRADIENT_STEPS)
        return state, np.asarray(logs) + self.constant


def improve(
    tiles: Tiles, own: jax.Array, other: jax.Array, confidence: float, precision: float, steps: int
) -> Factors:
    """Each row's ridge regression, preconditioned by that of a row of zeros. Also the log joint before it."""
    times = partial(jnp.matmul, precision="highest")
    curvature = gram(other) + precision * jnp.eye(other.shape[1])
    inverse = jnp.linalg.inv(curvature)
    pull, logs = sparse_pass(tiles, own, other, partial(used_term, confidence))
    shrinking = times(own, curvature)

    def step(_: int, carried: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        rows, uphill, direction, last_size = carried
        scaled = times(uphill, inverse)
        size = (uphill * scaled).sum(1, keepdims=True)
        direction = scaled + size / last_size * direction
        change = sparse_pass(tiles, direction, other, lambda counts, x: (x, confidence * counts * x))[0]
        change += times(direction, curvature)
        length = size / ((direction * change).sum(1, keepdims=True) + 1e-30)
        return rows + length * direction, uphill - length * change, direction, size + 1e-30

    start = own, pull - shrinking, jnp.zeros_like(own), jnp.ones((len(own), 1))
    log_joint = (
        column_sums(logs - (own * shrinking).sum(1) / 2) - precision * column_sums((other**2).sum(1)) / 2
    )
    return jax.lax.fori_loop(0, steps, step, start)[0], log_joint


@partial(jit, donate_argnums=0)
def _advance(state: Factors, steps: int, counts: SparseCounts, *settings: Any) -> tuple[Factors, jax.Array]:
    def sweep(state: Factors) -> tuple[Factors, jax.Array]:
        theta, log_joint = improve(counts.by_user, *state, *settings)
        return (theta, improve(counts.by_item, state[1], theta, *settings)[0]), log_joint

    return repeat(sweep, state, steps)
