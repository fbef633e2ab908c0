"""Coordinate ascent for CTMP."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import FactorEngine, repeat
from probrec.inference.sweeps import WARM_UP_SWEEPS
from probrec.inference.updates import dirichlet, ope
from probrec.models.poisson import normal_items
from probrec.models.poisson.normal_items import NormalPrior
from probrec.models.topics.multinomial import multinomial_constant
from probrec.models.topics.word_topics import (
    WORD_SMOOTHING,
    fit_word_topics,
    topics_by_shares,
    updated_topics,
)
from probrec.serving.posterior import Point, Posterior, Structure
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts

_OBJECTIVE_SIZE_PER_ENTRY = 20  # a loose tolerance, as the lists stop improving long before the ELBO does
_START_TOSSES = 20  # the start from the text alone counts for so many steps of OPE


class State(NamedTuple):
    factors: normal_items.State
    item_topics: ope.State
    topics: jax.Array  # words × topics

    @property
    def mask_seed(self) -> jax.Array:
        return self.factors.mask_seed


class TopicSettings(NamedTuple):
    """The settings of `CTMP` that have these names."""

    alpha: float
    ope_steps: int
    warm_start: bool
    exact_topics: bool


class CTMPAscent(FactorEngine[State]):
    structure = Structure(
        "user_factors",
        "item_factors",
        {"user_factors": "user", "item_factors": "item", "item_topics": "item"},
    )

    def __init__(
        self,
        data: Interactions,
        words: SparseCounts,
        prior: NormalPrior,
        topic_settings: TopicSettings,
        dropout: float,
    ) -> None:
        self.data = data
        self.words = words
        self.n_topics = prior.factors
        self.topic_settings = topic_settings
        self.factor_settings = normal_items.Settings.of(prior, dropout)
        self._word_matrix = words.to_scipy()
        self.objective_size = _OBJECTIVE_SIZE_PER_ENTRY * (data.matrix.nnz + self._word_matrix.nnz)
        self._constant = (
            multinomial_constant(words)
            + data.n_items * dirichlet.log_normaliser(topic_settings.alpha, self.n_topics)
            + self.n_topics * dirichlet.log_normaliser(1 + WORD_SMOOTHING, words.shape[1])
        )

    def init(self, rng: np.random.Generator) -> State:
        shares, topics = fit_word_topics(self._word_matrix, self.words, self.n_topics, rng)
        factors = normal_items.first_state(self.data, np.asarray(shares), self.factor_settings, rng)
        start = State(factors, ope.init(shares, _START_TOSSES), topics)
        warmed_up, _ = self.advance(start, WARM_UP_SWEEPS)
        return warmed_up

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        state, elbos = _advance(
            state, steps, self.data.counts, self.words, self.factor_settings, **self.topic_settings._asdict()
        )
        return state, elbos + self._constant

    def posterior(self, state: State) -> Posterior:
        return {
            **normal_items.posterior(state.factors, self.factor_settings),
            "item_topics": Point(np.array(state.item_topics.shares)[None]),
            "topics": Point(np.array(state.topics).T[None]),
        }


@partial(jit, static_argnames=("warm_start", "exact_topics"), donate_argnames="state")
def _advance(
    state: State,
    steps: int,
    counts: SparseCounts,
    words: SparseCounts,
    settings: normal_items.Settings,
    alpha: float,
    ope_steps: int,
    warm_start: bool,
    exact_topics: bool,
) -> tuple[State, jax.Array]:
    def sweep(state: State) -> tuple[State, jax.Array]:
        """Update the factors, the items' shares, and the topics. Also return the ELBO before any of them."""
        old_shares = state.item_topics.shares
        factors, elbo = normal_items.sweep(state.factors, old_shares, counts, settings)

        objective = ope.Objective(words, state.topics, alpha, factors.beta, settings.precision)
        key = jax.random.fold_in(jax.random.key(state.mask_seed), factors.sweeps)
        start = state.item_topics if warm_start else ope.init(old_shares)
        item_topics, word_terms = ope.run(start, objective, key, ope_steps)

        if exact_topics:
            topics = updated_topics(words, item_topics.shares, state.topics)
        else:
            topics = topics_by_shares(words, item_topics.shares)

        elbo += column_sums(word_terms + (alpha - 1) * jnp.log(old_shares).sum(1))
        elbo += WORD_SMOOTHING * column_sums(jnp.log(state.topics)).sum()
        return State(factors, item_topics, topics), elbo

    return repeat(sweep, state, steps)
