"""Alternating least squares for WMF, by a few warm-started steps of conjugate gradient."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.models.gaussian.wmf import WMF, gram, used_term
from probrec.models.neural.convmf import rated_term
from probrec.serving.posterior import Point, Posterior
from probrec.serving.scorers import FactorScorer
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.kernel import sparse_pass
from probrec.sparse.tiles import Tiles, of_one_shape

_SLACK = 10  # the lists stop improving long before the objective does
OVERSHOOT = 1.3  # of each solve. Any value below 2 still gains, and this one halves the sweeps
_CHEAP_PADDING = 1_000_000
Factors = tuple[jax.Array, jax.Array]


class PointFactors:
    """An engine whose state begins with user and item factors under one Normal prior."""

    structure = None

    def __init__(self, model: Any, data: Interactions) -> None:
        self.model, self.data = model.resolve(data), data
        numbers = (data.n_users + data.n_items) * self.model.factors
        self.constant = numbers * math.log(self.model.regularization / (2 * math.pi)) / 2
        self.objective_size = data.matrix.nnz

    def noise(self, rng: np.random.Generator, scale: float) -> list[np.ndarray]:
        shapes = ((rows, self.model.factors) for rows in self.data.matrix.shape)
        return [(rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(scale) for shape in shapes]

    def posterior(self, state: Any) -> Posterior:
        sides = zip(("user_factors", "item_factors"), state, self.data.matrix.shape, strict=False)
        return {site: Point(np.array(x)[None, :rows]) for site, x, rows in sides}


def point_scorer(posterior: Posterior) -> FactorScorer:
    return FactorScorer.average(posterior["user_factors"].mean, posterior["item_factors"].mean)


class WMFAscent(PointFactors):
    method, window = "als", 1

    def __init__(self, model: WMF, data: Interactions) -> None:
        super().__init__(model, data)
        self.objective_size = _SLACK * (data.matrix.nnz + self.model.confidence * data.total)
        self._tiles, self._rows = (data.counts.by_user, data.counts.by_item), data.matrix.shape
        (users, items), widths = self._rows, {tiles.shape[-1] for tiles in self._tiles}
        if (
            len(widths) == 1
            and type(data) is Interactions
            and max(abs(users - items) * self.model.factors, data.matrix.nnz / 2) < _CHEAP_PADDING
        ):
            # A small fit is mostly compilation, and two sides of one shape share it.
            self._tiles, self._rows = jax.device_put(of_one_shape(self._tiles)), (max(users, items),) * 2

    def init(self, rng: np.random.Generator) -> Factors:
        sides = zip(self.noise(rng, 0.3), self._rows, strict=True)
        return jax.device_put(tuple(np.pad(x, ((0, rows - len(x)), (0, 0))) for x, rows in sides))

    def advance(self, state: Factors, steps: int) -> tuple[Factors, Any]:
        (theta, beta), logs = state, []
        settings = float(self.model.confidence), float(self.model.regularization), self.model.solver_steps
        for _ in range(steps):
            theta, log_joint, item_squares = improve(self._tiles[0], theta, beta, *settings)
            beta = improve(self._tiles[1], beta, theta, *settings)[0]
            logs.append((log_joint, item_squares))
        return (theta, beta), np.array(logs, float) @ [1, -self.model.regularization / 2] + self.constant


@partial(jit, donate_argnames="own")
def improve(
    tiles: Tiles,
    own: jax.Array,
    other: jax.Array,
    confidence: Any,
    precision: float,
    steps: int,
    centres: Any = None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each row's ridge regression, preconditioned by that of a row of zeros.

    With no `confidence` the values are ratings, and the zeros say nothing. `centres` are the prior's means.
    Also returns the log joint before it (for centres of 0, less the other side's prior), and Σ other².
    """
    times, identity = partial(jnp.matmul, precision="highest"), np.eye(other.shape[1], dtype=np.float32)
    squares = gram(other)
    curvature = squares + precision * identity
    if confidence is None:  # the preconditioner is then that of a typical row
        density = jnp.count_nonzero(tiles.values).astype(own.dtype) / len(own) / len(other)
        curvature = squares * density + precision * identity
    inverse = jax.scipy.linalg.cho_solve(
        (jax.lax.linalg.cholesky(curvature, symmetrize_input=False), True), identity
    )

    def step(number: int, carried: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        """Step 0 finds the gradient with the pass that later finds its changes, so one pass is compiled."""
        (rows, uphill, direction, size, log_joint), is_first = carried, number == 0

        def term(counts: jax.Array, scores: jax.Array) -> Factors:
            if confidence is None:
                return rated_term(counts, jnp.where(is_first, scores, scores + counts))
            logs, slopes = used_term(confidence, counts, scores)
            return logs, jnp.where(is_first, slopes, -confidence * counts * scores)

        pull, logs = sparse_pass(tiles, direction, other, term)
        shrinking = precision * direction if confidence is None else times(direction, curvature)
        log_joint = jnp.where(is_first, logs - (direction * shrinking).sum(1) / 2, log_joint)
        length = jnp.where(
            is_first, 0, size / ((direction * (shrinking - pull)).sum(1, keepdims=True) + 1e-30)
        )
        uphill += (length + is_first) * (pull - shrinking)
        uphill += 0 if centres is None else is_first * precision * centres
        scaled = times(uphill, inverse)
        new_size = (uphill * scaled).sum(1, keepdims=True)
        turned = scaled + jnp.where(is_first, 0, new_size / (size + 1e-30)) * direction
        return rows + length * direction, uphill, turned, new_size, log_joint

    sizes = jnp.ones((len(own), 1), own.dtype)
    start = own, jnp.zeros_like(own), own, sizes, jnp.zeros(len(own), own.dtype)
    rows, *_, log_joint = jax.lax.fori_loop(0, steps + 1, step, start)
    return own + OVERSHOOT * (rows - own), column_sums(log_joint), jnp.trace(squares)
