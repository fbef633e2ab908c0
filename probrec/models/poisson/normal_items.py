"""A sweep for item factors that are points under a Normal prior, as in CTMP and the thesis's PFEP."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.sweeps import WARM_UP_SWEEPS, Masking
from probrec.inference.updates.gamma import Prior, Side, summarise
from probrec.serving.posterior import Gamma, Posterior
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

SMALLEST_FACTOR = 1e-12


class State(NamedTuple):
    users: Side
    beta: jax.Array
    item_counts: jax.Array  # by factor
    sweeps: Any
    mask_seed: Any


class Settings(NamedTuple):
    user_prior: Prior
    precision: float
    dropout: float | None

    @classmethod
    def of(cls, model: Any, dropout: float) -> "Settings":
        prior = Prior.of(model.user_shape, model.factors, model.mean_user_rate, None)
        return cls(prior, float(model.strength), float(dropout) or None)


def first_state(
    data: Interactions, shares: np.ndarray, settings: Settings, rng: np.random.Generator
) -> State:
    """From each item's shares of the factors, at the scale where the user factors have their prior mean."""
    prior, item_counts = settings.user_prior, shares * data.matrix.sum(axis=0)[:, None]
    shape = prior.shape + data.matrix @ shares
    exposure = shape.mean(0) * prior.rate_rate / prior.shape
    beta = np.maximum(item_counts * prior.rate_rate / (prior.shape * data.n_users), SMALLEST_FACTOR)
    users = Side(*jax.device_put((shape, np.zeros(len(shape), np.float32), exposure)))
    return jax.device_put(
        State(users, beta, item_counts, np.int32(-WARM_UP_SWEEPS), np.uint32(rng.integers(2**32)))
    )


def best_factors(centre: jax.Array, precision: float, exposure: jax.Array, counts: jax.Array) -> jax.Array:
    """The β that maximises counts log β − exposure β − precision (β − centre)² / 2."""
    slope = precision * centre - exposure
    size = jnp.sqrt(slope**2 + 4 * precision * counts) + jnp.abs(slope)  # so nothing cancels
    return jnp.maximum(jnp.where(slope < 0, 2 * counts / size, size / (2 * precision)), SMALLEST_FACTOR)


def sweep(
    state: State, centre: jax.Array, counts: SparseCounts, settings: Settings
) -> tuple[State, jax.Array]:
    """Update the items and then the users. Also return the ELBO before either."""
    prior, precision, dropout = settings
    masking = Masking(dropout, state.sweeps, state.mask_seed)
    theta = summarise(state.users, prior, state.sweeps < 0, hierarchical=False)
    sums, logs = ratio_pass(counts.by_item, state.beta, theta.weights, masking.by_item)
    item_counts = masking.step(state.item_counts, state.beta * sums)
    beta = best_factors(centre, precision, theta.totals, item_counts)
    sums, _ = ratio_pass(counts.by_user, theta.weights, beta, masking.by_user)
    users = masking.step(
        state.users, Side(prior.shape + theta.weights * sums, theta.row_rate, column_sums(beta))
    )

    user_terms = counts.user_totals * theta.log_scale - counts.log_factorials + theta.elbo
    by_factor = jnp.log(precision / (2 * math.pi)) / 2 - precision * (state.beta - centre) ** 2 / 2
    elbo = column_sums(user_terms) + column_sums(logs + (by_factor - state.beta * theta.totals).sum(1))
    return State(users, beta, item_counts, state.sweeps + 1, state.mask_seed), elbo


def posterior(state: State, settings: Settings) -> Posterior:
    return state.users.posterior("user", settings.user_prior, False) | {"item_factors": as_point(state.beta)}


def as_point(factors: Any) -> Gamma:
    """Serving and diagnosis read factors as Gammas, so a point is a very narrow one."""
    factors = np.maximum(np.asarray(factors), SMALLEST_FACTOR)[None]
    return Gamma.matching(factors, np.zeros_like(factors))
