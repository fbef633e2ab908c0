"""Alternating least squares for WMF, by a few warm-started steps of conjugate gradient."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.distributions.gaussian import gram, tile_entries
from probrec.inference.engine import Engine
from probrec.inference.sharding import local_matrix
from probrec.models.gaussian.point_factors import Factors, log_normaliser, uniform_noise
from probrec.serving.posterior import Posterior
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.kernel import sparse_pass
from probrec.sparse.processes import all_sum
from probrec.sparse.tiles import Tiles, TileSource, of_one_shape

OVERSHOOT = 1.3  # of each solve. Any value below 2 still gains, and this one halves the sweeps

_TOLERANCE_SLACK = 10  # the lists stop improving long before the objective does
_MAX_CHEAP_PADDING = 1_000_000  # in numbers
_START_WIDTH = 0.3
_TINY = 1e-30

_matmul = partial(jnp.matmul, precision="highest")


class WMFSettings(NamedTuple):
    factors: int
    regularization: float
    confidence: float
    solver_steps: int
    precision: float


class WMFAscent(Engine[Factors]):
    objective_name = "log joint"
    window = 1

    def __init__(self, settings: WMFSettings, data: Interactions) -> None:
        weight_of_uses = data.matrix.nnz + settings.confidence * data.total
        self.objective_size = _TOLERANCE_SLACK * settings.precision * weight_of_uses
        self._constant = _log_normalisers(settings, data)
        self._settings = settings
        self._n_users = data.n_users
        self._n_items = data.n_items
        self._by_user = data.counts.by_user
        self._by_item = data.counts.by_item
        self._min_rows = 0  # that each side is padded to
        if _is_cheap_to_pad(data, settings.factors):
            # A small fit is mostly compilation, and two sides of one shape share it.
            self._by_user, self._by_item = jax.device_put(of_one_shape((self._by_user, self._by_item)))
            self._min_rows = max(data.n_users, data.n_items)

    def init(self, rng: np.random.Generator) -> Factors:
        def start(n_rows: int) -> jax.Array:
            noise = uniform_noise(rng, n_rows, self._settings.factors, _START_WIDTH)
            extra_rows = max(self._min_rows - n_rows, 0)
            return jax.device_put(np.pad(noise, ((0, extra_rows), (0, 0))))

        return Factors(start(self._n_users), start(self._n_items))

    def advance(self, state: Factors, steps: int) -> tuple[Factors, np.ndarray]:
        precision = float(self._settings.regularization)
        improve_side = partial(
            improve,
            confidence=float(self._settings.confidence),
            precision=precision,
            steps=self._settings.solver_steps,
        )
        log_joints = []
        for _ in range(steps):
            users = improve_side(self._by_user, state.users, state.items)
            items = improve_side(self._by_item, state.items, users.rows)
            state = Factors(users.rows, items.rows)
            items_log_prior = -precision * float(users.other_squares) / 2
            log_joints.append(float(users.log_joint) + items_log_prior)
        return state, self._settings.precision * np.array(log_joints) + self._constant

    def posterior(self, state: Factors) -> Posterior:
        return state.as_posterior(self._n_users, self._n_items)


def _log_normalisers(settings: WMFSettings, data: Interactions) -> float:
    """The part of the log joint that does not depend on the factors."""
    prior_precision = settings.precision * settings.regularization
    of_priors = log_normaliser(data.n_users + data.n_items, settings.factors, prior_precision)
    log_confidences = np.log1p(np.float32(settings.confidence) * local_matrix(data).data).sum(dtype=float)
    of_pairs = log_normaliser(data.n_users, data.n_items, settings.precision)
    return of_priors + of_pairs + float(all_sum(log_confidences)) / 2


def _is_cheap_to_pad(data: Interactions, factors: int) -> bool:
    """Whether the users' and the items' tiles and factors can be brought to one shape at little cost."""
    is_in_one_place = type(data) is Interactions  # its subclass is sharded or streamed
    has_one_width = data.counts.by_user.shape[-1] == data.counts.by_item.shape[-1]
    padding = max(abs(data.n_users - data.n_items) * factors, data.matrix.nnz / 2)
    return is_in_one_place and has_one_width and padding < _MAX_CHEAP_PADDING


class Improved(NamedTuple):
    rows: jax.Array  # rows × factors
    log_joint: jax.Array  # before the step, for centres of 0, and without the other side's prior or constants
    other_squares: jax.Array  # the sum of the other side's squared factors


class _Search(NamedTuple):
    """The state of conjugate gradient. Every row is a problem of its own."""

    rows: jax.Array
    residual: jax.Array
    direction: jax.Array
    residual_norm: jax.Array  # rows × 1: its square, under the preconditioner
    log_joint: jax.Array  # by row, at the start


@partial(jit, donate_argnames="own")
def improve(
    tiles: TileSource,
    own: jax.Array,
    other: jax.Array,
    confidence: float | None,
    precision: float,
    steps: int,
    centres: jax.Array | None = None,
) -> Improved:
    """Take steps of preconditioned conjugate gradient on each row's ridge regression. `own` is used up.

    With no `confidence` the values are standardised ratings, and the zeros say nothing. The prior of `own`
    has this precision, and the means `centres` or else 0.
    """
    identity = np.eye(other.shape[1], dtype=np.float32)
    other_gram = gram(other)
    if confidence is None:
        assert isinstance(tiles, Tiles)
        density = jnp.count_nonzero(tiles.values).astype(own.dtype) / len(own) / len(other)
        typical_precision = other_gram * density + precision * identity
    else:
        typical_precision = other_gram + precision * identity  # that of a row of zeros
    preconditioner = _inverse(typical_precision)

    def times_empty_precision(rows: jax.Array) -> jax.Array:
        """The product with the precision matrix of a row that has no entries."""
        return precision * rows if confidence is None else _matmul(rows, typical_precision)

    def step(number: jax.Array, search: _Search) -> _Search:
        # The residual is rhs − A x, and a step changes it by a multiple of −A direction. So step 0, whose
        # direction is the rows themselves, finds it with the same sparse pass, and only one is compiled.
        is_first = number == 0
        direction = search.direction

        def term(values: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
            entries = tile_entries(values, confidence)
            slopes = jnp.where(is_first, entries.slope(scores), -entries.precision * scores)
            return entries.log_likelihood(scores), slopes

        of_entries = sparse_pass(tiles, direction, other, term)
        of_empty_row = times_empty_precision(direction)
        change = of_entries.gradient - of_empty_row
        log_joint = of_entries.terms - (direction * of_empty_row).sum(1) / 2

        curvature = -(direction * change).sum(1, keepdims=True)
        step_size = jnp.where(is_first, 0, search.residual_norm / (curvature + _TINY))
        residual = search.residual + jnp.where(is_first, 1, step_size) * change
        if centres is not None:
            residual += jnp.where(is_first, precision, 0) * centres

        preconditioned = _matmul(residual, preconditioner)
        residual_norm = (residual * preconditioned).sum(1, keepdims=True)
        momentum = jnp.where(is_first, 0, residual_norm / (search.residual_norm + _TINY))
        return _Search(
            rows=search.rows + step_size * direction,
            residual=residual,
            direction=preconditioned + momentum * direction,
            residual_norm=residual_norm,
            log_joint=jnp.where(is_first, log_joint, search.log_joint),
        )

    start = _Search(
        rows=own,
        residual=jnp.zeros_like(own),
        direction=own,
        residual_norm=jnp.ones((len(own), 1), own.dtype),
        log_joint=jnp.zeros(len(own), own.dtype),
    )
    end = jax.lax.fori_loop(0, steps + 1, step, start)
    rows = own + OVERSHOOT * (end.rows - own)
    return Improved(rows, column_sums(end.log_joint), jnp.trace(other_gram))


def _inverse(positive_definite: jax.Array) -> jax.Array:
    lower = jax.lax.linalg.cholesky(positive_definite, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((lower, True), np.eye(len(lower), dtype=np.float32))
