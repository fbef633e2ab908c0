"""Gibbs sampling for Gaussian MF. Without its noise, it is coordinate ascent to the mode."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import repeat
from probrec.inference.svi.guide import QuickGamma
from probrec.memory import check_memory
from probrec.models.gaussian.mf import MF, Bias, standard_ratings
from probrec.serving.posterior import Normal, Point, Posterior
from probrec.serving.scorers import RatingScorer
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import product
from probrec.sparse.tiles import Tiles

_BURN_IN, _DRAWS = 20, 100
_SCANS = 2  # of a row's columns, which cost little beside the pass that sets them up


class Side(NamedTuple):
    """Its columns are the factors and then the bias."""

    rows: Any  # columns × rows
    centre: Any
    precision: Any


class Draw(NamedTuple):
    users: Side
    items: Side
    noise_precision: Any


class State(NamedTuple):
    draw: Draw
    mean: Draw  # of the draws since the burn-in
    variance: Draw
    sweeps: Any
    key: Any


class MFSampler:
    structure = None

    def __init__(self, model: MF | Bias, data: Interactions) -> None:
        self.model, self.data = (model := model.as_mf() if isinstance(model, Bias) else model), data
        self.method, self.window = ("gibbs", 10) if model.bayesian else ("als", 2)
        self.usual_steps = _DRAWS if model.bayesian else None
        self.objective_size = data.matrix.nnz
        size = 10 * (model.factors + 2) ** 2 * (data.n_users + data.n_items)
        check_memory(size, f"mf with {model.factors} factors", "Use fewer factors.")
        self._ratings, self._scale = standard_ratings(data.matrix, model.biases)
        ratings = self._scale.standard(data.matrix.data)
        self._totals = float(len(ratings)), float(np.square(ratings, dtype=float).sum())

    def init(self, rng: np.random.Generator) -> State:
        model, burn_in = self.model, _BURN_IN * self.model.bayesian
        precision = np.array(
            [model.regularization] * model.factors + [model.bias_regularization] * model.biases, np.float32
        )
        users, items = (
            Side(0.1 * rng.standard_normal((len(precision), size), np.float32), 0 * precision, precision)
            for size in self.data.matrix.shape
        )
        draw, key = Draw(users, items, np.float32(1)), rng.integers(2**32, size=2, dtype=np.uint32)
        blank = jax.tree.map(np.zeros_like, draw)
        return self.advance(jax.device_put(State(draw, blank, blank, np.int32(-burn_in), key)), burn_in)[0]

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return _advance(state, steps, self._ratings, self._totals, self.model.bayesian, self.model.biases)

    def posterior(self, state: State) -> Posterior:
        """In standardised units, which "ratings.scale" undoes."""
        (mean, variance), ratings = jax.device_get((state.mean, state.variance)), self.data.matrix.data
        posterior: Posterior = {"ratings.scale": Point(self._scale.row(ratings))}
        if not self.model.bayesian:
            return posterior | {site: Point(x) for site, x in self.sites(jax.device_get(state.draw)).items()}
        variances = self.sites(variance)
        return posterior | {site: Normal(x, np.sqrt(variances[site])) for site, x in self.sites(mean).items()}

    def sites(self, draw: Draw) -> dict[str, np.ndarray]:
        """By the model's names, as one chain."""
        model, sites = self.model, {"noise_precision": draw.noise_precision} if self.model.bayesian else {}
        columns = {"factors": slice(model.factors), "bias": slice(model.factors, None)}
        for name, side in (("user", draw.users), ("item", draw.items)):
            for kind, some in columns.items():
                if len(side.rows[some]):
                    hyper = {"_centre": side.centre, "_precision": side.precision} if model.bayesian else {}
                    sites |= {
                        f"{name}_{kind}{end}": x[some].T for end, x in ({"": side.rows} | hyper).items()
                    }
        return {site: np.array(x)[None] for site, x in sites.items()}


def rating_scorer(posterior: Posterior) -> RatingScorer:
    both = RatingScorer.average(*(q.mean for q in rating_factors(posterior)))
    return replace(both, bounds=posterior["ratings.scale"].mean[0, 2:])


def rating_factors(posterior: Posterior) -> tuple[Normal, Normal]:
    """Factors whose product is the rating: the model's own, and then columns for the biases and the mean."""
    mean, spread = posterior["ratings.scale"].mean[0, :2]

    def site(name: str, times: Any = 1, plus: Any = 0) -> Normal:
        q = posterior[name]
        return Normal(times * q.mean + plus, times * getattr(q, "scale", np.zeros_like(q.mean)))

    users, items = [], []
    if "user_factors" in posterior:
        users, items = [site("user_factors")], [site("item_factors", spread)]
    if "user_bias" in posterior:
        users += [site("user_bias", spread), site("user_bias", 0, 1)]
        items += [site("item_bias", 0, 1), site("item_bias", spread, mean)]
    return users[0].followed_by(*users[1:], axis=2), items[0].followed_by(*items[1:], axis=2)


def _normal_equations(
    tiles: Tiles, n_rows: int, other: jax.Array, biases: bool
) -> tuple[jax.Array, jax.Array]:
    """Σ z zᵀ and Σ rating × z over each row's pairs, with rows last. With biases, z is (factors, 1, bias)."""
    z = jnp.concatenate([other[:-1], jnp.ones_like(other[:1]), other[-1:]]) if biases else other
    first, second = np.triu_indices(len(z))
    places = np.zeros((len(z), len(z)), np.int32)
    places[first, second] = places[second, first] = np.arange(len(first))
    squares = product(
        replace(tiles, values=jnp.abs(jnp.sign(tiles.values))), n_rows, (z[first] * z[second]).T
    )
    return squares.T[places], product(tiles, n_rows, z.T).T


def _update(
    side: Side, equations: Any, noise_precision: Any, key: jax.Array | None
) -> tuple[jax.Array, Any, Any]:
    """The new rows, and by how much the old and the new ones change the ratings' sum of squares."""
    (squares, pulls), width = equations, len(side.rows)
    if key is None:
        shocks = jnp.zeros((_SCANS, 1, 1), side.rows.dtype)
    else:
        shocks = jax.random.normal(key, (_SCANS, *side.rows.shape), side.rows.dtype)

    def update_column(step: jax.Array, x: jax.Array) -> jax.Array:
        k = step % width
        precision = noise_precision * squares[k, k] + side.precision[k]
        slope = noise_precision * (pulls[k] - (squares[k] * x).sum(0)) + side.precision[k] * (
            side.centre[k] - x[k]
        )
        return x.at[k].add(slope / precision + shocks[step // width, k] * jax.lax.rsqrt(precision))

    def change(x: jax.Array) -> jax.Array:
        return column_sums((x * ((squares * x).sum(1) - 2 * pulls)).sum(0))

    old = jnp.pad(side.rows, ((0, len(pulls) - width), (0, 0)), constant_values=1)
    new = jax.lax.fori_loop(0, _SCANS * width, update_column, old)
    return new[:width], change(old), change(new)


def _with_hyperparameters(rows: jax.Array, side: Side, key: jax.Array) -> Side:
    (centre_key, precision_key), size = jax.random.split(key), rows.shape[1]
    sureness = 1 + size * side.precision
    shocks = jax.random.normal(centre_key, sureness.shape, sureness.dtype)
    centre = side.precision * column_sums(rows.T) / sureness + shocks / jnp.sqrt(sureness)
    return Side(rows, centre, _precision(precision_key, size, column_sums((rows.T - centre) ** 2)))


def _precision(key: jax.Array, count: Any, squares: jax.Array) -> jax.Array:
    posterior = QuickGamma(1 + count / 2, 1 + jnp.maximum(squares, 0) / 2, validate_args=False)
    return posterior.sample(key).astype(squares.dtype)


def _turned_to(mean: Draw, draw: Draw, factors: int) -> Draw:
    """The same ratings from factors rotated toward the mean, which their drift would otherwise erase."""
    if not factors:
        return draw
    times = partial(jnp.matmul, precision="highest")
    overlap = sum(
        times(old.rows[:factors], new.rows[:factors].T) for old, new in zip(mean[:2], draw[:2], strict=True)
    )
    left, _, right = jnp.linalg.svd(overlap + 1e-6 * jnp.eye(factors, dtype=jnp.float32))
    users, items = (
        side._replace(rows=side.rows.at[:factors].set(times(times(left, right), side.rows[:factors])))
        for side in draw[:2]
    )
    return Draw(users, items, draw.noise_precision)


def _log_normals(count: Any, squares: Any, precision: Any) -> jax.Array:
    return jnp.sum(count * jnp.log(precision / (2 * math.pi)) - precision * squares) / 2


def _log_prior(side: Side, bayesian: bool) -> jax.Array:
    rows = _log_normals(side.rows.shape[1], column_sums((side.rows.T - side.centre) ** 2), side.precision)
    return rows + bayesian * (_log_normals(1, side.centre**2, 1.0) - side.precision.sum())


@partial(jit, static_argnames=("bayesian", "biases"))
def _advance(
    state: State, steps: int, ratings: SparseCounts, totals: tuple[float, float], bayesian: bool, biases: bool
) -> tuple[State, jax.Array]:
    def sweep(state: State) -> tuple[State, jax.Array]:
        """The users, the items, and the precisions. Also return the log joint before any of them."""
        (users, items, noise), (count, squares) = state.draw, totals
        keys: Any = jax.random.split(state.key, 6) if bayesian else (None, None)
        equations = _normal_equations(ratings.by_user, ratings.shape[0], items.rows, biases)
        theta, before, _ = _update(users, equations, noise, keys[0])
        equations = _normal_equations(ratings.by_item, ratings.shape[1], theta, biases)
        beta, _, after = _update(items, equations, noise, keys[1])
        log_joint = _log_normals(count, squares + before, noise) - bayesian * noise
        log_joint += _log_prior(users, bayesian) + _log_prior(items, bayesian)
        if not bayesian:
            return state._replace(
                draw=Draw(users._replace(rows=theta), items._replace(rows=beta), noise)
            ), log_joint

        sides = _with_hyperparameters(theta, users, keys[2]), _with_hyperparameters(beta, items, keys[3])
        draw, share = (
            Draw(*sides, _precision(keys[4], count, squares + after)),
            1 / jnp.maximum(state.sweeps + 1, 1),
        )
        turned = _turned_to(state.mean, draw, len(theta) - biases)
        mean = jax.tree.map(lambda m, x: m + share * (x - m), state.mean, turned)
        variance = jax.tree.map(
            lambda v, m, x: (1 - share) * (v + share * (x - m) ** 2), state.variance, state.mean, turned
        )
        return State(draw, mean, variance, state.sweeps + 1, keys[5]), log_joint

    return repeat(sweep, state, steps)
