"""SVI with a user's own guide, in gradient steps alone."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro import handlers
from numpyro.infer import SVI

from probrec.distributions.dropout import dropout as with_dropout
from probrec.inference.engine import CountEngine, repeat
from probrec.inference.svi.elbo import ClosedFormELBO, Values
from probrec.inference.svi.engine import ConjugateSVI, State, default_optimizer, freeze_params
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.serving.posterior import Posterior
from probrec.sparse.compiler import jit
from probrec.sparse.counts import ModelData

_IMITATING_STEPS = 200


class GuidedSVI(CountEngine[State]):
    """`usual` is the engine with our own guide. The user's guide first learns to imitate its start."""

    window = 20

    def __init__(self, usual: ConjugateSVI, guide: Any, optimizer: Any = None) -> None:
        self._usual, self.analysis, self.structure = usual, usual.analysis, usual.structure
        self.updates = dict.fromkeys(usual.updates, "gradient") | dict.fromkeys(usual.held_weights, "no")
        self.objective_size = usual.objective_size
        self.guide: Any = guide
        if inspect.isclass(guide):
            self.guide = self.guide(self.analysis.model)
        handlers.seed(self.guide, 0)(
            self.analysis.data
        )  # an autoguide keeps what it sees first, so no tracers
        optimizer = optimizer or default_optimizer(self.analysis)
        self._svi = SVI(self._model, self._guide, optimizer, ClosedFormELBO())
        self._imitate, self._builder = (
            jax.jit(self._imitating_state),
            PosteriorBuilder(self.analysis, self.guide),
        )
        self._advance = jit(lambda state, steps, data: repeat(lambda s: self._step(s, data), state, steps))

    def _model(self, data: ModelData, mask_seed: jax.Array, held: Values) -> None:
        model, rate = freeze_params(self.analysis.model, held), self._usual.dropout
        (with_dropout(model, rate=rate, salt=mask_seed) if rate else model)(data)

    def _guide(self, data: ModelData, *_: Any) -> None:
        self.guide(data)

    def init(self, rng: np.random.Generator) -> State:
        start, _ = self._usual.advance(self._usual.init(rng), 2)  # the sites beside the factors settle
        return self._imitate(self._usual.params(start), start.mask_seed, self.analysis.data)

    def _imitating_state(self, start: Values, mask_seed: jax.Array, data: ModelData) -> State:
        def target(data: ModelData, _: Any) -> None:
            freeze_params(self.analysis.guide, start)(data)

        schedule = optax.cosine_decay_schedule(0.3, _IMITATING_STEPS)
        svi, key = (
            SVI(target, self._guide, optax.adam(schedule, b2=0.9), ClosedFormELBO()),
            jax.random.key(mask_seed),
        )
        state = jax.lax.fori_loop(
            0,
            _IMITATING_STEPS,
            lambda _, state: svi.update(state, data, mask_seed)[0],
            svi.init(key, data, mask_seed),
        )
        params = svi.get_params(state) | {name: start[name] for name in self.analysis.weights}
        held = {name: params.pop(name) for name in self._usual.held_weights}
        return State(
            held, self._svi.init(key, data, mask_seed, held, init_params=params), jnp.int32(0), mask_seed
        )

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return self._advance(state, steps, self.analysis.data)

    def _step(self, state: State, data: ModelData) -> tuple[State, jax.Array]:
        svi, loss = self._svi.update(
            state.svi, data, state.mask_seed + state.steps.astype(jnp.uint32), state.conjugate
        )
        return state._replace(svi=svi, steps=state.steps + 1), -loss

    def posterior(self, state: State) -> Posterior:
        return self._builder.posterior(state.conjugate | self._svi.get_params(state.svi), state.mask_seed)
