"""SVI with a user's own guide, in gradient steps alone."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro import handlers
from numpyro.infer import SVI
from numpyro.infer.svi import SVIState

from probrec.distributions.traces import ModelFunction, Params, freeze_params
from probrec.errors import InputError
from probrec.inference.engine import FactorEngine, repeat
from probrec.inference.svi.elbo import ClosedFormELBO
from probrec.inference.svi.engine import GRADIENT_WINDOW, ConjugateSVI, State, StepInputs
from probrec.inference.svi.optimizer import default_optimizer
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.serving.posterior import Posterior
from probrec.sparse.compiler import jit
from probrec.sparse.counts import ModelData

if TYPE_CHECKING:
    from probrec.inference.options import Guide, Optimizer

_SETTLING_STEPS = 2  # in these, the sites beside the factors leave their arbitrary start
_IMITATION_STEPS = 200
_IMITATION_RATE = 0.3


class GuidedSVI(FactorEngine[State]):
    """The user's guide first learns to imitate the start of `default`, the engine with the default guide."""

    window = GRADIENT_WINDOW

    def __init__(self, default: ConjugateSVI, guide: Guide, optimizer: Optimizer | None = None) -> None:
        self._default = default
        self.analysis = default.analysis
        self.structure = default.structure
        self.objective_size = default.objective_size
        self.updates = dict.fromkeys(default.updates, "gradient")
        self.updates |= dict.fromkeys(default.frozen_weights, "no")

        self.guide = _as_function(guide, self.analysis.model)
        # An autoguide keeps the arrays of its first call, so that call must be outside `jit`.
        handlers.seed(self.guide, 0)(self.analysis.data)
        optimizer = optimizer or default_optimizer(self.analysis.weight_shapes)
        self._svi = SVI(default.model, self._guide, optimizer, ClosedFormELBO())

        self._init = jax.jit(self._first_state)
        self._advance = jit(self._take_steps)
        self._builder = PosteriorBuilder(self.analysis, self.guide)

    def init(self, rng: np.random.Generator) -> State:
        start, _ = self._default.advance(self._default.init(rng), _SETTLING_STEPS)
        return self._init(self._default.params(start), start.mask_seed, self.analysis.data)

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return self._advance(state, steps, self.analysis.data)

    def posterior(self, state: State) -> Posterior:
        params = state.frozen | self._svi.get_params(state.svi)
        return self._builder.posterior(params, state.mask_seed)

    def _guide(self, inputs: StepInputs) -> None:
        self.guide(inputs.data)

    def _first_state(self, start: Params, mask_seed: jax.Array, data: ModelData) -> State:
        key = jax.random.key(mask_seed)
        weights = {name: start[name] for name in self.analysis.weight_shapes}
        frozen = {name: weights.pop(name) for name in self._default.frozen_weights}
        guide_params = self._imitate(key, start, data)
        svi = self._svi.init(key, StepInputs(data, frozen, mask_seed), init_params=guide_params | weights)
        return State(frozen, svi, jnp.int32(0), mask_seed)

    def _imitate(self, key: jax.Array, start: Params, data: ModelData) -> Params:
        """Fit the user's guide with the default guide as the model, which minimises their divergence."""
        target = freeze_params(self.analysis.guide, start)
        schedule = optax.cosine_decay_schedule(_IMITATION_RATE, _IMITATION_STEPS)
        svi = SVI(target, self.guide, optax.adam(schedule, b2=0.9), ClosedFormELBO())

        def step(_: jax.Array, state: SVIState) -> SVIState:
            state, _loss = svi.update(state, data)
            return state

        state = jax.lax.fori_loop(0, _IMITATION_STEPS, step, svi.init(key, data))
        return svi.get_params(state)

    def _take_steps(self, state: State, steps: int, data: ModelData) -> tuple[State, jax.Array]:
        def step(state: State) -> tuple[State, jax.Array]:
            svi, loss = self._svi.update(state.svi, StepInputs(data, state.frozen, state.step_seed))
            return state._replace(svi=svi, steps=state.steps + 1), -loss

        return repeat(step, state, steps)


def _as_function(guide: Guide, model: ModelFunction) -> ModelFunction:
    """An autoguide may be given as its class."""
    is_class = inspect.isclass(guide)
    function = guide(model) if is_class else guide
    if not callable(function):
        raise InputError(
            f"The guide must be an autoguide, its class or a function of the data, not {guide!r}."
        )
    return function
