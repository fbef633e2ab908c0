"""The steps of SVI: natural gradients for the conjugate sites, and an optimiser for the other parameters."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import SVI
from numpyro.infer.svi import SVIState
from numpyro.primitives import Messenger

from probrec.data.model_data import ModelData
from probrec.distributions.dropout import dropout as with_dropout
from probrec.distributions.traces import Message, ModelFunction, Params, freeze_params
from probrec.inference.engine import repeat
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.elbo import ClosedFormELBO, Objective
from probrec.inference.svi.guide import site_of
from probrec.inference.svi.minibatches import Batches, Minibatches
from probrec.inference.svi.natural_gradients import Masks, NaturalGradients
from probrec.sparse.compiler import jit

if TYPE_CHECKING:
    from probrec.inference.options import Optimizer


class State(NamedTuple):
    frozen: Params  # hidden from the optimiser: those that take other steps, or none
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
    moving: Masks
    user_weights: jax.Array | None = None  # if the data is a minibatch


class Steps:
    """The compiled steps of one model and guide.

    Args:
        conjugate_sites: Those that take natural-gradient steps.
        fixed_params: Those that take no steps here.
        optimizer: For the rest, or None if there is none.
    """

    def __init__(
        self,
        analysis: ModelAnalysis,
        guide: ModelFunction,
        conjugate_sites: Collection[str],
        fixed_params: Collection[str],
        optimizer: Optimizer | None,
        dropout: float = 0.0,
        minibatches: Minibatches | None = None,
    ) -> None:
        self._declaration = analysis.model
        self._whole_guide = guide
        self._dropout = dropout
        self.minibatches = minibatches
        self._natural_gradients = NaturalGradients(
            {name: analysis.sites[name] for name in conjugate_sites},
            is_noisy=dropout > 0 or analysis.has_sampled_terms,
            is_beside_gradients=optimizer is not None,
            minibatches=minibatches,
        )
        self._frozen_names = [*self._natural_gradients.param_names, *fixed_params]
        self._svi = None if optimizer is None else SVI(self._model, self._guide, optimizer, ClosedFormELBO())
        self._init_svi = None if self._svi is None else jax.jit(self._svi.init)
        self._advance = jit(self._take_epochs)
        self._advance_quietly = jit(lambda *arguments: self._take_epochs(*arguments)[0])

    def first_state(self, params: Params, seed: int, data: ModelData) -> State:
        """NumPyro starts the optimiser's parameters that are left out."""
        frozen = {name: params[name] for name in self._frozen_names}
        optimised = {name: value for name, value in params.items() if name not in frozen}
        mask_seed = jax.device_put(np.uint32(seed))
        svi = None
        if self._init_svi is not None:
            key = np.array([0, seed], np.uint32)  # `PRNGKey(seed)`, with nothing to compile
            svi = self._init_svi(key, StepInputs(data, frozen, mask_seed, {}), init_params=optimised)
        return State(jax.device_put(frozen), svi, jax.device_put(np.int32(0)), mask_seed)

    def advance(self, state: State, steps: int, data: ModelData, moving: Masks) -> tuple[State, jax.Array]:
        """A site or a weight that `moving` does not name moves as a whole."""
        batches = None if self.minibatches is None else self.minibatches.batches
        return self._advance(state, steps, data, batches, moving)

    def advance_without_elbo(self, state: State, steps: int, data: ModelData, moving: Masks) -> State:
        return self._advance_quietly(state, steps, data, None, moving)

    def params(self, state: State) -> Params:
        optimised = {} if self._svi is None else self._svi.get_params(state.svi)
        return state.frozen | optimised

    def _model(self, inputs: StepInputs) -> None:
        model = self._as_in_step(self._declaration, inputs)
        if self._dropout:
            model = with_dropout(model, rate=self._dropout, salt=inputs.mask_seed)
        model(inputs.data)

    def _guide(self, inputs: StepInputs) -> None:
        guide = self._whole_guide
        if self.minibatches is not None and inputs.user_weights is not None:
            guide = self.minibatches.guide
        self._as_in_step(guide, inputs)(inputs.data)

    def _as_in_step(self, function: ModelFunction, inputs: StepInputs) -> ModelFunction:
        if self.minibatches is not None and inputs.user_weights is not None:
            function = self.minibatches.scaled(function, inputs.user_weights)
        function = freeze_params(function, inputs.frozen)
        return _StopGradients(function, inputs.moving) if inputs.moving else function

    def _take_epochs(
        self, state: State, epochs: int, data: ModelData, batches: Batches | None, moving: Masks
    ) -> tuple[State, jax.Array]:
        def step_on_batch(state: State, batch: Batches) -> tuple[State, jax.Array]:
            return self._step(state, batch.with_items_of(data), batch.weights, moving)

        def epoch(state: State) -> tuple[State, jax.Array]:
            if self.minibatches is None or batches is None:
                return self._step(state, data, None, moving)
            return self.minibatches.epoch(step_on_batch, state, batches)

        return repeat(epoch, state, epochs)

    def _step(
        self, state: State, data: ModelData, user_weights: jax.Array | None, moving: Masks
    ) -> tuple[State, jax.Array]:
        """The optimiser's step, and then the conjugate sites' steps from where it ends."""
        inputs = StepInputs(
            replace(data, is_training=True), state.frozen, state.step_seed, moving, user_weights
        )
        if self._svi is not None:
            svi, loss = self._svi.update(state.svi, inputs)
            state = state._replace(svi=svi)
            if not self._natural_gradients.sites:
                return state._replace(steps=state.steps + 1), -loss

        model = partial(self._model, inputs)
        guide = partial(self._guide, inputs)
        objective = Objective(jax.random.key(inputs.mask_seed), self.params(state), model, guide)
        elbo = objective.elbo() if self._svi is None else -loss
        conjugate = self._natural_gradients.step(objective, state.steps, user_weights, moving)
        return state._replace(frozen=state.frozen | conjugate, steps=state.steps + 1), elbo


class _StopGradients(Messenger):
    """Entries that may not move get no gradient, so an optimiser that starts at rest leaves them be."""

    def __init__(self, function: ModelFunction, moving: Masks) -> None:
        super().__init__(function)
        self.moving = moving

    def postprocess_message(self, message: Message) -> None:
        if message["type"] != "param" or message["value"] is None:
            return
        mask = self.moving.get(site_of(message["name"]))
        if mask is not None:
            message["value"] = jax.tree.map(
                lambda x: jnp.where(mask, x, jax.lax.stop_gradient(x)), message["value"]
            )
