"""SVI for any model: natural-gradient steps where a site is conjugate, and optax elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import SVI
from numpyro.infer.svi import SVIState

from probrec.data.interactions import Interactions
from probrec.distributions.dropout import dropout as with_dropout
from probrec.distributions.traces import ModelFunction, Params, freeze_params
from probrec.inference.engine import FactorEngine, repeat
from probrec.inference.svi import warm_start
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.elbo import ClosedFormELBO, Objective
from probrec.inference.svi.minibatches import Minibatches
from probrec.inference.svi.natural_gradients import NaturalGradients
from probrec.inference.svi.optimizer import default_optimizer
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.inference.svi.warm_start import HasMaskSeed, RefitsWeights, StartState, WarmUp
from probrec.serving.posterior import Posterior
from probrec.sparse.batches import Batches
from probrec.sparse.compiler import jit
from probrec.sparse.counts import ModelData

if TYPE_CHECKING:
    from probrec.inference.options import Optimizer

GRADIENT_WINDOW = 20  # gradient steps are noisy, so their progress is judged over more of them
_USER_SCALES = 10.0 ** np.arange(-2, 2.1, 0.5)

DefaultStartState = TypeVar("DefaultStartState", bound=HasMaskSeed)


class State(NamedTuple):
    frozen: Params  # hidden from the optimiser: those that take natural-gradient or least-squares steps
    svi: SVIState | None  # NumPyro's state for all the other parameters, if there are any
    steps: jax.Array
    mask_seed: jax.Array

    @property
    def step_seed(self) -> jax.Array:
        """The seed of the next step's dropout mask."""
        return self.mask_seed + self.steps.astype(jnp.uint32)


class StepInputs(NamedTuple):
    """The argument that NumPyro's `SVI` passes on to the model and the guide."""

    data: ModelData
    frozen: Params
    mask_seed: jax.Array
    user_weights: jax.Array | None = None  # if the data is a minibatch


class ConjugateSVI(FactorEngine[State]):
    """SVI with the default guide.

    Args:
        default_start: From the data and a number of factors, the engine whose factors start any model.
        start: The model's own hand-written engine, which starts all its sites. If that engine
            `RefitsWeights`, it does so after each window, and the weights take no gradient steps.
    """

    def __init__(
        self,
        model: ModelFunction,
        data: Interactions,
        default_start: Callable[[Interactions, int], FactorEngine[DefaultStartState]],
        dropout: float = 0.0,
        optimizer: Optimizer | None = None,
        batch_size: int | None = None,
        start: FactorEngine[StartState] | None = None,
    ) -> None:
        analysis = ModelAnalysis(model, data)
        self.analysis = analysis
        self.structure = analysis.structure
        self.dropout = dropout

        self.minibatches = None
        if batch_size is not None and batch_size < data.n_users:
            self.minibatches = Minibatches(analysis, data.matrix, batch_size)

        self._has_own_start = start is not None
        self._user_scale: np.float64 | None = None  # for the default start. The first chain chooses it
        if start is None:
            self._warm_up = partial(warm_start.warm_up, default_start(data, analysis.n_factors))
        else:
            self._warm_up = partial(warm_start.warm_up, start)
            self.objective_size = start.objective_size
        self._refit = start.refit if isinstance(start, RefitsWeights) else None
        self.frozen_weights: list[str] = [] if self._refit is None else list(analysis.weight_shapes)

        self.updates = {name: self._kind_of_step(name) for name in [*analysis.sites, *analysis.weight_shapes]}
        self._has_gradients = "gradient" in self.updates.values()
        if self._has_gradients:
            self.window = GRADIENT_WINDOW
        self._natural_gradients = NaturalGradients(
            analysis.conjugate_sites,
            is_noisy=dropout > 0 or analysis.has_sampled_terms,
            is_beside_gradients=self._has_gradients,
            minibatches=self.minibatches,
        )
        n_batches = 1 if self.minibatches is None else self.minibatches.count
        optimizer = optimizer or default_optimizer(analysis.weight_shapes, n_batches)
        self._svi = SVI(self.model, self._guide, optimizer, ClosedFormELBO())

        self._init_svi = jax.jit(self._svi.init)
        self._advance = jit(self._take_epochs)
        self._builder = PosteriorBuilder(analysis, analysis.guide)

    def init(self, rng: np.random.Generator) -> State:
        start = self._warm_up(rng)
        if self._has_own_start:
            return self._first_state(warm_start.params_from_sites(self.analysis, start), start.mask_seed)
        if self._user_scale is None:
            self._user_scale = self._best_user_scale(start)
        return self._state_at_scale(start, self._user_scale)

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        batches = None if self.minibatches is None else self.minibatches.batches
        state, elbos = self._advance(state, steps, self.analysis.data, batches)
        if self._refit is not None and steps == self.window:
            state = state._replace(frozen=self._refit(state.frozen))
        return state, elbos

    def posterior(self, state: State) -> Posterior:
        return self._builder.posterior(self.params(state), state.mask_seed)

    def params(self, state: State) -> Params:
        optimised = {} if state.svi is None else self._svi.get_params(state.svi)
        return state.frozen | optimised

    def model(self, inputs: StepInputs) -> None:
        """The model as one step sees it."""
        model = self.analysis.model
        if self.minibatches is not None and inputs.user_weights is not None:
            model = self.minibatches.scaled(model, inputs.user_weights)
        model = freeze_params(model, inputs.frozen)
        if self.dropout:
            model = with_dropout(model, rate=self.dropout, salt=inputs.mask_seed)
        model(inputs.data)

    def _guide(self, inputs: StepInputs) -> None:
        guide: ModelFunction = self.analysis.guide
        if self.minibatches is not None and inputs.user_weights is not None:
            guide = self.minibatches.scaled(self.minibatches.guide, inputs.user_weights)
        freeze_params(guide, inputs.frozen)(inputs.data)

    def _kind_of_step(self, name: str) -> str:
        if name in self.frozen_weights:
            return "least-squares"
        return "coordinate" if name in self.analysis.conjugate_sites else "gradient"

    # The start

    def _best_user_scale(self, start: WarmUp) -> np.float64:
        """The default start leaves open how scale is shared between users and items, so the priors decide."""

        def elbo_after_one_step(user_scale: np.float64) -> float:
            _, elbos = self.advance(self._state_at_scale(start, user_scale), 2)
            return float(elbos[1])

        elbos = [elbo_after_one_step(user_scale) for user_scale in _USER_SCALES]
        return _USER_SCALES[np.nan_to_num(elbos, nan=-np.inf).argmax()]

    def _state_at_scale(self, start: WarmUp, user_scale: np.float64) -> State:
        params = warm_start.params_from_factors(self.analysis, start, user_scale)
        return self._first_state(params, start.mask_seed)

    def _first_state(self, params: Params, seed: int) -> State:
        frozen_names = [*self._natural_gradients.param_names, *self.frozen_weights]
        frozen = {name: params[name] for name in frozen_names}
        optimised = {name: value for name, value in params.items() if name not in frozen}
        mask_seed = jax.device_put(np.uint32(seed))
        svi = None
        if self._has_gradients:
            key = np.array([0, seed], np.uint32)  # `PRNGKey(seed)`, with nothing to compile
            inputs = StepInputs(self.analysis.data, frozen, mask_seed)
            svi = self._init_svi(key, inputs, init_params=optimised)
        return State(jax.device_put(frozen), svi, jax.device_put(np.int32(0)), mask_seed)

    # The steps

    def _take_epochs(
        self, state: State, epochs: int, data: ModelData, batches: Batches | None
    ) -> tuple[State, jax.Array]:
        def step_on_batch(state: State, batch: Batches) -> tuple[State, jax.Array]:
            return self._step(state, replace(batch.data, text=data.text), batch.weights)

        def epoch(state: State) -> tuple[State, jax.Array]:
            if self.minibatches is None or batches is None:
                return self._step(state, data, None)
            return self.minibatches.epoch(step_on_batch, state, batches)

        return repeat(epoch, state, epochs)

    def _step(self, state: State, data: ModelData, user_weights: jax.Array | None) -> tuple[State, jax.Array]:
        """The optimiser's step, and then the conjugate sites' steps from where it ends."""
        inputs = StepInputs(data, state.frozen, state.step_seed, user_weights)
        if self._has_gradients:
            svi, loss = self._svi.update(state.svi, inputs)
            state = state._replace(svi=svi)

        model = partial(self.model, inputs)
        guide = partial(self._guide, inputs)
        objective = Objective(jax.random.key(inputs.mask_seed), self.params(state), model, guide)
        elbo = -loss if self._has_gradients else objective.elbo()
        conjugate = self._natural_gradients.step(objective, state.steps, user_weights)
        return state._replace(frozen=state.frozen | conjugate, steps=state.steps + 1), elbo
