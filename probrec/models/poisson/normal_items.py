"""Item factors that are points under a Normal prior, as in CTMP and the thesis's PFEP.

    item_factors[i, k] ~ Normal(centre[i, k], variance 1 / strength), positive
    user_factors[u, k] ~ Gamma(user_shape, mean_user_rate)
    counts[u, i]       ~ Poisson(user_factors[u] · item_factors[i])

Each model has its own centre, which it makes from the items' text.
"""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from probrec.data.interactions import Interactions
from probrec.distributions.counts import PoissonFactorization
from probrec.inference.sweeps import Masking, first_counters
from probrec.inference.updates.gamma import Prior, Side, summarise, updated_side
from probrec.inference.updates.gamma_prior import GammaPrior
from probrec.inference.updates.poisson import factor_counts
from probrec.models.factors import Data, default_factors
from probrec.serving.posterior import Gamma, Posterior
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

POINT = {"point": True}  # as a site's `infer`, it asks SVI for a point estimate
MIN_FACTOR = 1e-12
_STRENGTH_PER_COUNT = 2.0


class GivenSettings(Protocol):
    """A model with this prior. A setting of None is left to the data."""

    @property
    def factors(self) -> int | None: ...
    @property
    def strength(self) -> float | None: ...
    @property
    def user_shape(self) -> float: ...
    @property
    def mean_user_rate(self) -> float | None: ...


class NormalPrior(NamedTuple):
    """Those settings, resolved."""

    factors: int
    strength: float
    user_shape: float
    mean_user_rate: float

    @classmethod
    def of(cls, given: GivenSettings, data: Data) -> "NormalPrior":
        """By default an item's factors add up to about 1, and the prior pulls as hard as its counts do."""
        count_per_item = max(data.total, 1e-6) / data.n_items
        return cls(
            factors=given.factors or default_factors(data),
            strength=given.strength or _STRENGTH_PER_COUNT * count_per_item,
            user_shape=given.user_shape,
            mean_user_rate=given.mean_user_rate or given.user_shape * data.n_users / count_per_item,
        )


# The declaration


class PositiveNormal(dist.Normal):
    """A Normal's density on positive values alone. A normaliser would depend on the mean, and so move it."""

    support = constraints.positive

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return dist.TruncatedNormal(self.loc, self.scale, low=0.0).sample(key, sample_shape)


def declare(
    centre: jax.Array, prior: NormalPrior, data: Data, item_plate: AbstractContextManager[object]
) -> None:
    """The factors and the counts. `centre` is items × factors."""
    with item_plate:
        around_centre = PositiveNormal(centre, prior.strength**-0.5)
        beta = numpyro.sample("item_factors", around_centre.to_event(1), infer=POINT)
    with numpyro.plate("user", data.n_users):
        user_prior = dist.Gamma(jnp.full(prior.factors, prior.user_shape), prior.mean_user_rate)
        theta = numpyro.sample("user_factors", user_prior.to_event(1))
        numpyro.sample("counts", PoissonFactorization(theta, beta), obs=data.counts)


# The sweep


class State(NamedTuple):
    users: Side
    beta: jax.Array  # items × factors
    item_counts: jax.Array  # items × factors: the counts that each factor accounts for
    sweeps: jax.Array  # counts up from below 0, through the warm-up
    mask_seed: jax.Array


class Settings(NamedTuple):
    """What a sweep takes. It is a pytree, so other numbers need no new compilation."""

    user_prior: Prior
    precision: float
    dropout: float | None

    @classmethod
    def of(cls, prior: NormalPrior, dropout: float) -> "Settings":
        user_prior = Prior.of(GammaPrior(prior.user_shape, prior.mean_user_rate), prior.factors)
        return cls(user_prior, float(prior.strength), float(dropout) or None)


def first_state(
    data: Interactions, shares: np.ndarray, settings: Settings, rng: np.random.Generator
) -> State:
    """From each item's shares of the factors, which are items × factors."""
    prior = settings.user_prior
    assert isinstance(prior.shape, float)
    assert isinstance(prior.row_rate, float)
    mean_user_factor = prior.shape * prior.row_rate  # it sets only the scale that the sweeps start from

    user_shapes = prior.shape + data.matrix @ shares
    users = Side.from_host(user_shapes, exposure=user_shapes.mean(0) / mean_user_factor)
    item_counts = shares * data.matrix.sum(axis=0)[:, None]
    beta = np.maximum(item_counts / (mean_user_factor * data.n_users), MIN_FACTOR)
    return State(users, jax.device_put(beta), jax.device_put(item_counts), *first_counters(rng))


def best_factors(centre: jax.Array, precision: float, exposure: jax.Array, counts: jax.Array) -> jax.Array:
    """The β that maximises counts log β − exposure β − precision (β − centre)² / 2.

    That is the positive root of a quadratic. Of the root's two forms, each β takes the one that adds.
    """
    slope = precision * centre - exposure
    size = jnp.sqrt(slope**2 + 4 * precision * counts) + jnp.abs(slope)
    root = jnp.where(slope < 0, 2 * counts / size, size / (2 * precision))
    return jnp.maximum(root, MIN_FACTOR)


def sweep(
    state: State, centre: jax.Array, counts: SparseCounts, settings: Settings
) -> tuple[State, jax.Array]:
    """Update the items, and then the users given the new items. Also return the ELBO before either."""
    user_prior, precision, dropout = settings
    masking = Masking(dropout, state.sweeps, state.mask_seed)
    theta = summarise(state.users, user_prior, use_means=state.sweeps < 0)

    item_sums, log_rates = ratio_pass(counts.by_item, state.beta, theta.weights, masking.by_item)
    item_counts = masking.step(state.item_counts, factor_counts(state.beta, item_sums))
    beta = best_factors(centre, precision, theta.totals, item_counts)

    user_sums, _ = ratio_pass(counts.by_user, theta.weights, beta, masking.by_user)
    users = masking.step(state.users, updated_side(user_prior, theta, user_sums, column_sums(beta)))

    user_terms = counts.user_totals * theta.log_scale - counts.log_factorials + theta.elbo
    log_prior = jnp.log(precision / (2 * math.pi)) / 2 - precision * (state.beta - centre) ** 2 / 2
    item_terms = log_rates + (log_prior - state.beta * theta.totals).sum(1)
    elbo = column_sums(user_terms) + column_sums(item_terms)
    return State(users, beta, item_counts, state.sweeps + 1, state.mask_seed), elbo


def posterior(state: State, settings: Settings) -> Posterior:
    users = state.users.posterior("user", settings.user_prior)
    return users | {"item_factors": as_point(state.beta)}


def as_point(factors: jax.Array | np.ndarray) -> Gamma:
    """One chain's items × factors. Serving reads factors as Gammas, so a point is a very narrow one."""
    means = np.maximum(np.asarray(factors), MIN_FACTOR)[None]
    return Gamma.matching(means, np.zeros_like(means))
