"""Coordinate ascent for LDA, with a Dirichlet for every user and topic, and EM for pLSA."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import FactorEngine, repeat
from probrec.inference.start import neighbourhood_counts
from probrec.inference.sweeps import WARM_UP_SWEEPS, Masking, first_counters
from probrec.inference.updates import dirichlet
from probrec.inference.updates.dirichlet import Dirichlets
from probrec.inference.updates.gamma import scaled_weights
from probrec.inference.updates.poisson import updated_shape
from probrec.inference.updates.special import log_gamma
from probrec.models.topics.multinomial import multinomial_constant
from probrec.models.topics.results import NO_PRIOR, STRUCTURE, topic_sites, user_sites
from probrec.serving.posterior import Posterior
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass


class State(NamedTuple):
    users: jax.Array  # users × topics: the concentrations of each user's Dirichlet
    items: jax.Array  # items × topics: those of each topic's
    sweeps: jax.Array  # counts up from below 0, through the warm-up
    mask_seed: jax.Array


class Settings(NamedTuple):
    """What a sweep takes. It is a pytree, so other numbers need no new compilation."""

    alpha: float  # what an update adds to a user's counts of each topic
    eta: float  # and to a topic's counts of each item
    dropout: float | None


class LDAAscent(FactorEngine[State]):
    structure = STRUCTURE
    is_point = False
    warm_up = WARM_UP_SWEEPS

    def __init__(self, data: Interactions, n_topics: int, alpha: float, eta: float, dropout: float) -> None:
        self.data = data
        self.n_topics = n_topics
        self.settings = Settings(float(alpha), float(eta), float(dropout) or None)
        self._constant = (
            multinomial_constant(data.counts)
            + data.n_users * dirichlet.log_normaliser(alpha, n_topics)
            + n_topics * dirichlet.log_normaliser(eta, data.n_items)
        )

    def init(self, rng: np.random.Generator) -> State:
        user_counts, item_counts = neighbourhood_counts(self.data.matrix, self.n_topics, rng)
        users = jax.device_put(user_counts + self.settings.alpha)
        items = jax.device_put(item_counts + self.settings.eta)
        start = State(users, items, *first_counters(rng, self.warm_up))
        warmed_up, _ = self.advance(start, self.warm_up)
        return warmed_up

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        state, elbos = _advance(state, steps, self.data.counts, self.settings, self.is_point)
        return state, elbos + self._constant

    def posterior(self, state: State) -> Posterior:
        shares = dirichlet.of_rows(np.array(state.users)[None])
        lengths = self.data.matrix.sum(axis=1)[:, None]
        items = np.array(state.items)[None]
        return user_sites(shares, lengths, self.is_point) | topic_sites(items, self.is_point)


class PLSAAscent(LDAAscent):
    """EM is LDA's warm-up throughout, with no prior counts. The Dirichlets' means are its point estimates."""

    is_point = True
    warm_up = 0

    def __init__(self, data: Interactions, n_topics: int, dropout: float) -> None:
        super().__init__(data, n_topics, alpha=1.0, eta=1.0, dropout=dropout)
        self.settings = self.settings._replace(alpha=NO_PRIOR, eta=NO_PRIOR)
        # The flat priors add a large constant, which says nothing of how far there is to go.
        self.objective_size = 2 * data.total


@partial(jit, static_argnames="is_point", donate_argnames="state")
def _advance(
    state: State, steps: int, counts: SparseCounts, settings: Settings, is_point: bool
) -> tuple[State, jax.Array]:
    return repeat(partial(_sweep, counts=counts, settings=settings, is_point=is_point), state, steps)


def _sweep(state: State, counts: SparseCounts, settings: Settings, is_point: bool) -> tuple[State, jax.Array]:
    """Update the topics, and then the users given the new topics. Also return the ELBO before either."""
    masking = Masking(settings.dropout, state.sweeps, state.mask_seed)
    use_means = True if is_point else state.sweeps < 0
    shares = dirichlet.of_rows(state.users)
    topics = dirichlet.of_columns(state.items)
    theta, user_log_scale = _weights(shares, use_means)
    beta, item_log_scale = _weights(topics, use_means)

    item_sums, log_rates = ratio_pass(counts.by_item, beta, theta, masking.by_item)
    items = masking.step(state.items, updated_shape(settings.eta, beta, item_sums))

    new_beta, _ = _weights(dirichlet.of_columns(items), use_means)
    user_sums, _ = ratio_pass(counts.by_user, theta, new_beta, masking.by_user)
    users = masking.step(state.users, updated_shape(settings.alpha, theta, user_sums))

    elbo = column_sums(counts.user_totals * user_log_scale)
    elbo += column_sums(log_rates + counts.item_totals * item_log_scale)
    if not is_point:
        # A user's terms nearly cancel, so they are joined before the long sum.
        user_terms = _entry_terms(shares, settings.alpha).sum(1) - log_gamma(shares.total[:, 0])
        item_terms = _entry_terms(topics, settings.eta).sum(1)
        elbo += column_sums(user_terms) + column_sums(item_terms) - log_gamma(topics.total).sum()
    return State(users, items, state.sweeps + 1, state.mask_seed), elbo


def _weights(dirichlets: Dirichlets[jax.Array], use_means: jax.Array | bool) -> tuple[jax.Array, jax.Array]:
    """exp E[log x], or else E[x], with each row scaled to a largest entry of 1; and the log of that scale."""
    logs = jnp.where(use_means, jnp.log(dirichlets.mean), dirichlet.expected_log(dirichlets))
    return scaled_weights(logs)


def _entry_terms(dirichlets: Dirichlets[jax.Array], prior: float) -> jax.Array:
    """Each entry's part of E[log prior] + entropy. The rest is −log Γ(total), and the prior's normaliser."""
    concentration = dirichlets.concentration
    return log_gamma(concentration) - (concentration - prior) * dirichlet.expected_log(dirichlets)
