"""Coordinate ascent for LDA, with a Dirichlet for every user and topic, and EM for pLSA."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import repeat
from probrec.inference.start import neighbourhood_counts
from probrec.inference.sweeps import WARM_UP_SWEEPS, Masking
from probrec.inference.updates.gamma import scaled_weights
from probrec.inference.updates.special import digamma, log_gamma
from probrec.models.topics.lda import LDA, PLSA
from probrec.models.topics.word_topics import log_normaliser, multinomial_constant
from probrec.serving.posterior import Dirichlet, Gamma, Point, Posterior, Structure
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import ratio_pass

_NO_PRIOR = 1e-8


class State(NamedTuple):
    """The Dirichlets' concentrations, with topics on the last axis."""

    users: jax.Array
    items: jax.Array
    sweeps: Any
    mask_seed: Any


class LDAAscent:
    window = 5
    structure = Structure(
        "counts.user_factors",
        "counts.item_factors",
        {"user_topics": "user", "counts.user_factors": "user", "counts.item_factors": "item"},
    )

    def __init__(self, model: LDA | PLSA, data: Interactions, dropout: float = 0.0) -> None:
        resolved: Any = model.resolve(data)
        self.data, self.dropout, self.factors = data, float(dropout), resolved.factors
        self._is_point = isinstance(model, PLSA)
        alpha, eta = (1.0, 1.0) if self._is_point else (float(resolved.alpha), float(resolved.eta))
        self._priors = (_NO_PRIOR, _NO_PRIOR) if self._is_point else (alpha, eta)
        self._constant = multinomial_constant(data.counts) + data.n_users * log_normaliser(
            alpha, self.factors
        )
        self._constant += self.factors * log_normaliser(eta, data.n_items)

    def init(self, rng: np.random.Generator) -> State:
        counts = neighbourhood_counts(self.data.matrix, self.factors, rng)
        users, items = (x + np.float32(prior) for x, prior in zip(counts, self._priors, strict=True))
        warm_up = 0 if self._is_point else WARM_UP_SWEEPS  # EM is all warm-up
        return self.advance(
            jax.device_put(State(users, items, np.int32(-warm_up), np.uint32(rng.integers(2**32)))), warm_up
        )[0]

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        state, elbos = _advance(
            state, steps, self.data.counts, self._priors, self.dropout or None, self._is_point
        )
        return state, elbos + self._constant

    @property
    def objective_size(self) -> float | None:
        """pLSA's flat priors add a large constant, which says nothing of how far there is to go."""
        return 2 * self.data.total if self._is_point else None

    def posterior(self, state: State) -> Posterior:
        users, items = (np.array(x)[None] for x in state[:2])
        lengths = self.data.matrix.sum(axis=1)
        return user_topic_sites(users, lengths, self._is_point) | topic_sites(items, self._is_point)


def user_topic_sites(concentration: np.ndarray, lengths: np.ndarray, is_point: bool) -> Posterior:
    shares, lengths = Dirichlet(concentration), np.maximum(lengths, 1)[:, None]
    factors = Gamma.matching(lengths * shares.mean, (not is_point) * lengths**2 * shares.variance)
    return {"user_topics": Point(shares.mean) if is_point else shares, "counts.user_factors": factors}


def topic_sites(concentration: np.ndarray, is_point: bool) -> Posterior:
    """From chains × items × topics."""
    topics = Dirichlet(concentration.mT)
    factors = Gamma.matching(topics.mean.mT, (not is_point) * topics.variance.mT)
    return {"topics": Point(topics.mean) if is_point else topics, "counts.item_factors": factors}


def _summarise(shape: jax.Array, total: jax.Array, prior: float, use_means: Any) -> tuple[jax.Array, ...]:
    """Weights, the log of their scale by row, and each row's part of E[log prior] + entropy."""
    logs = digamma(shape) - digamma(total)
    elbo = (log_gamma(shape) - (shape - prior) * logs).sum(1)
    return *scaled_weights(jnp.where(use_means, jnp.log(shape / total), logs)), elbo


@partial(jit, static_argnames="is_point", donate_argnames="state")
def _advance(
    state: State, steps: int, counts: SparseCounts, priors: tuple[float, float], dropout: Any, is_point: bool
) -> tuple[State, jax.Array]:
    def sweep(state: State) -> tuple[State, jax.Array]:
        """Update the topics and then the users. Also return the ELBO before either."""
        (alpha, eta), masking = priors, Masking(dropout, state.sweeps, state.mask_seed)
        use_means = is_point or state.sweeps < 0
        lengths, sizes = state.users.sum(1, keepdims=True), column_sums(state.items)
        theta, user_scale, user_elbo = _summarise(state.users, lengths, alpha, use_means)
        beta, item_scale, item_elbo = _summarise(state.items, sizes, eta, use_means)
        sums, logs = ratio_pass(counts.by_item, beta, theta, masking.by_item)
        items = masking.step(state.items, eta + beta * sums)
        beta = _summarise(items, column_sums(items), eta, use_means)[0]
        users = masking.step(
            state.users, alpha + theta * ratio_pass(counts.by_user, theta, beta, masking.by_user)[0]
        )

        elbo = column_sums(counts.user_totals * user_scale) + column_sums(
            logs + counts.item_totals * item_scale
        )
        if not is_point:
            elbo += (
                column_sums(user_elbo - log_gamma(lengths[:, 0]))
                + column_sums(item_elbo)
                - log_gamma(sizes).sum()
            )
        return State(users, items, state.sweeps + 1, state.mask_seed), elbo

    return repeat(sweep, state, steps)
