"""MF's two engines: Gibbs sampling, and the same sweep without its noise, which ascends to the mode."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import Engine, State, repeat
from probrec.memory import check_memory
from probrec.models.gaussian.mf_sweep import Draw, Side, StandardRatings, ascent_sweep, gibbs_sweep
from probrec.models.gaussian.ratings import standard_ratings
from probrec.models.gaussian.scale import SCALE_SITE
from probrec.serving.posterior import Normal, Point, Posterior
from probrec.sparse.compiler import jit

_BURN_IN_SWEEPS = 20
_START_SCALE = 0.1
_BYTES_PER_PRODUCT = 10  # a row's equations hold each product of two columns, and so do their temporaries

_matmul = partial(jnp.matmul, precision="highest")


class MFSettings(NamedTuple):
    factors: int
    biases: bool
    regularization: float  # the sampler only starts from these two precisions
    bias_regularization: float


class _MFEngine(Engine[State]):
    """Its sites are in standardised units, which `SCALE_SITE` undoes."""

    objective_name = "log joint"

    def __init__(self, settings: MFSettings, data: Interactions) -> None:
        size = _BYTES_PER_PRODUCT * (settings.factors + 2) ** 2 * (data.n_users + data.n_items)
        check_memory(size, f"mf with {settings.factors} factors", "Use fewer factors.")
        self.objective_size = data.matrix.nnz
        self._settings = settings

        values, scale = standard_ratings(data.matrix, centred=settings.biases)
        squares = np.square(scale.standard(data.matrix.data), dtype=float)
        self._ratings = StandardRatings(values, float(len(squares)), float(squares.sum()))
        self._scale_site: Posterior = {SCALE_SITE: Point(scale.row(data.matrix.data))}
        self._log_jacobian = -len(squares) * math.log(scale.spread)  # from standardised ratings to real ones

    def _first_draw(self, rng: np.random.Generator) -> Draw:
        precisions = [self._settings.regularization] * self._settings.factors
        if self._settings.biases:
            precisions.append(self._settings.bias_regularization)
        precision = np.array(precisions, np.float32)

        def first_side(n_rows: int) -> Side:
            rows = _START_SCALE * rng.standard_normal((len(precision), n_rows), np.float32)
            return Side(*jax.device_put((rows, np.zeros_like(precision), precision)))

        n_users, n_items = self._ratings.values.shape
        return Draw(first_side(n_users), first_side(n_items), jax.device_put(np.float32(1)))

    def _sites(self, draw: Draw, with_priors: bool) -> dict[str, np.ndarray]:
        """By the declaration's names, as one chain."""
        draw = jax.device_get(draw)
        columns = {}
        if self._settings.factors:
            columns["factors"] = slice(self._settings.factors)
        if self._settings.biases:
            columns["bias"] = slice(self._settings.factors, None)

        sites = {"noise_precision": draw.noise_precision} if with_priors else {}
        for name, side in (("user", draw.users), ("item", draw.items)):
            for kind, part in columns.items():
                sites[f"{name}_{kind}"] = side.rows[part].T
                if with_priors:
                    sites[f"{name}_{kind}_centre"] = side.centre[part]
                    sites[f"{name}_{kind}_precision"] = side.precision[part]
        return {site: np.array(value)[None] for site, value in sites.items()}


class MFAscent(_MFEngine[Draw]):
    window = 2

    def init(self, rng: np.random.Generator) -> Draw:
        return self._first_draw(rng)

    def advance(self, state: Draw, steps: int) -> tuple[Draw, np.ndarray]:
        state, log_joints = _ascend(state, steps, self._ratings, self._settings.biases)
        return state, np.asarray(log_joints, float) + self._log_jacobian

    def posterior(self, state: Draw) -> Posterior:
        sites = self._sites(state, with_priors=False)
        return self._scale_site | {site: Point(value) for site, value in sites.items()}


@partial(jit, static_argnames="biases")
def _ascend(draw: Draw, steps: int, ratings: StandardRatings, biases: bool) -> tuple[Draw, jax.Array]:
    return repeat(partial(ascent_sweep, ratings=ratings, biases=biases), draw, steps)


class Chain(NamedTuple):
    draw: Draw
    mean: Draw  # of the draws since the burn-in
    variance: Draw
    n_draws: jax.Array  # below 0 during the burn-in
    key: jax.Array


class MFSampler(_MFEngine[Chain]):
    """Its posterior is the Normals with the mean and the variance of the draws."""

    window = 10
    default_steps = 100

    def init(self, rng: np.random.Generator) -> Chain:
        draw = self._first_draw(rng)
        key = rng.integers(2**32, size=2, dtype=np.uint32)
        zeros = jax.tree.map(np.zeros_like, draw)
        n_draws = np.int32(-_BURN_IN_SWEEPS)
        start = Chain(draw, *jax.device_put((zeros, zeros, n_draws, key)))
        burnt_in, _ = self.advance(start, _BURN_IN_SWEEPS)
        return burnt_in

    def advance(self, state: Chain, steps: int) -> tuple[Chain, np.ndarray]:
        state, log_joints = _sample(state, steps, self._ratings, self._settings.biases)
        return state, np.asarray(log_joints, float) + self._log_jacobian

    def posterior(self, state: Chain) -> Posterior:
        means = self._sites(state.mean, with_priors=True)
        variances = self._sites(state.variance, with_priors=True)
        return self._scale_site | {site: Normal(means[site], np.sqrt(variances[site])) for site in means}


@partial(jit, static_argnames="biases")
def _sample(chain: Chain, steps: int, ratings: StandardRatings, biases: bool) -> tuple[Chain, jax.Array]:
    width = len(chain.draw.users.rows)
    factors = width - 1 if biases else width

    def step(chain: Chain) -> tuple[Chain, jax.Array]:
        keys = jax.random.split(chain.key, 6)
        draw, log_joint = gibbs_sweep(chain.draw, ratings, biases, keys[:-1])
        mean, variance = _running_moments(chain, _aligned(draw, chain.mean, factors))
        return Chain(draw, mean, variance, chain.n_draws + 1, keys[-1]), log_joint

    return repeat(step, chain, steps)


def _running_moments(chain: Chain, draw: Draw) -> tuple[Draw, Draw]:
    """The mean and the variance with one more draw. During the burn-in, that draw is the only one."""
    share = 1 / jnp.maximum(chain.n_draws + 1, 1)

    def new_mean(mean: jax.Array, value: jax.Array) -> jax.Array:
        return mean + share * (value - mean)

    def new_variance(variance: jax.Array, mean: jax.Array, value: jax.Array) -> jax.Array:
        return (1 - share) * (variance + share * (value - mean) ** 2)

    mean = jax.tree.map(new_mean, chain.mean, draw)
    variance = jax.tree.map(new_variance, chain.variance, chain.mean, draw)
    return mean, variance


def _aligned(draw: Draw, mean: Draw, factors: int) -> Draw:
    """The draw with its factors rotated toward the mean's, by the orthogonal Procrustes solution.

    A rotation changes no rating, so the chain drifts through them, which would average the factors away.
    """
    if not factors:
        return draw
    user_overlap = _matmul(mean.users.rows[:factors], draw.users.rows[:factors].T)
    item_overlap = _matmul(mean.items.rows[:factors], draw.items.rows[:factors].T)
    jitter = 1e-6 * jnp.eye(factors, dtype=jnp.float32)  # the first mean is 0, and must give no rotation
    left, _, right = jnp.linalg.svd(user_overlap + item_overlap + jitter)
    rotation = _matmul(left, right)

    def rotated(side: Side) -> Side:
        return side._replace(rows=side.rows.at[:factors].set(_matmul(rotation, side.rows[:factors])))

    return Draw(rotated(draw.users), rotated(draw.items), draw.noise_precision)
