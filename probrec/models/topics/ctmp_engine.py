"""Coordinate ascent for CTMP."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import repeat
from probrec.inference.sweeps import WARM_UP_SWEEPS
from probrec.inference.updates import ope
from probrec.models.poisson import normal_items
from probrec.models.topics.ctmp import CTMP, WORD_SMOOTHING
from probrec.models.topics.word_topics import (
    better_topics,
    lda_start,
    log_normaliser,
    multinomial_constant,
    topics_from,
)
from probrec.serving.posterior import Point, Posterior, Structure
from probrec.sparse.compiler import column_sums, jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.kernel import product

_SLACK = 20  # the lists stop improving long before the ELBO does
_START_TOSSES = 20  # the LDA start counts for so many steps of OPE


class State(NamedTuple):
    factors: normal_items.State
    walk: ope.Walk
    topics: jax.Array  # words × topics

    @property
    def mask_seed(self) -> Any:
        return self.factors.mask_seed


class CTMPAscent:
    window = 5

    def __init__(self, model: CTMP, data: Interactions, dropout: float = 0.0) -> None:
        resolved: Any = model.resolve(data)
        self.model, self.data, self._words = resolved, data, model.text_of(data).words
        assert self._words is not None
        self._matrix = self._words.to_scipy()
        sides = {"user_factors": "user", "item_factors": "item", "item_topics": "item"}
        self.structure = Structure("user_factors", "item_factors", sides)
        self._settings = normal_items.Settings.of(self.model, dropout)

        self.objective_size = _SLACK * (data.matrix.nnz + self._matrix.nnz)
        self._constant = multinomial_constant(self._words) + data.n_items * log_normaliser(
            model.alpha, resolved.factors
        )
        self._constant += resolved.factors * log_normaliser(1 + WORD_SMOOTHING, self._matrix.shape[1])

    def init(self, rng: np.random.Generator) -> State:
        assert self._words is not None
        shares, topics = lda_start(self._matrix, self._words, self.model.factors, rng)
        factors = normal_items.first_state(self.data, np.asarray(shares), self._settings, rng)
        return self.advance(State(factors, ope.Walk.at(shares, _START_TOSSES), topics), WARM_UP_SWEEPS)[0]

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        model, fixed = self.model, (self.data.counts, self._words, self._settings, float(self.model.alpha))
        state, elbos = _advance(state, steps, *fixed, model.ope_steps, model.warm_start, model.exact_topics)
        return state, elbos + self._constant

    def posterior(self, state: State) -> Posterior:
        points = {"item_topics": state.walk.shares, "topics": state.topics.T}
        factors = normal_items.posterior(state.factors, self._settings)
        return factors | {site: Point(np.array(x)[None]) for site, x in points.items()}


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
        """The factors, the shares, and the topics. Also return the ELBO before any of them."""
        walk, topics = state.walk, state.topics
        factors, elbo = normal_items.sweep(state.factors, walk.shares, counts, settings)
        objective = ope.Objective(words, topics, alpha, factors.beta, settings.precision)
        key = jax.random.fold_in(jax.random.key(state.mask_seed), factors.sweeps)

        def walk_on(step: int, carried: tuple[ope.Walk, jax.Array]) -> tuple[ope.Walk, jax.Array]:
            walk, logs = ope.step(carried[0], objective, jax.random.fold_in(key, step))
            return walk, jnp.where(step == 0, logs, carried[1])

        start = walk if warm_start else ope.Walk.at(walk.shares)
        no_logs = jnp.zeros(words.shape[0], topics.dtype)
        walked, logs = jax.lax.fori_loop(0, ope_steps, walk_on, (start, no_logs))
        elbo += column_sums(logs + (alpha - 1) * jnp.log(walk.shares).sum(1))
        elbo += WORD_SMOOTHING * column_sums(jnp.log(topics)).sum()
        if exact_topics:
            topics = better_topics(words, walked.shares, topics)
        else:
            topics = topics_from(product(words.by_item, words.shape[1], walked.shares))
        return State(factors, walked, topics), elbo

    return repeat(sweep, state, steps)
