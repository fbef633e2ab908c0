"""SVI with a user's own guide, in gradient steps alone."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
from numpyro.infer import SVI
from numpyro.infer.svi import SVIState

from probrec.data.model_data import ModelData
from probrec.distributions.traces import Params, freeze_params
from probrec.inference.engine import FactorEngine
from probrec.inference.options import FitOptions
from probrec.inference.svi import own_guide
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.elbo import ClosedFormELBO
from probrec.inference.svi.engine import GRADIENT_WINDOW, ConjugateSVI
from probrec.inference.svi.minibatches import Minibatches
from probrec.inference.svi.optimizer import default_optimizer, imitation_optimizer
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.inference.svi.steps import State, Steps
from probrec.inference.svi.warm_start import StartState
from probrec.serving.posterior import Posterior

_SETTLING_STEPS = 2  # in these, the sites beside the factors leave their arbitrary start
_IMITATION_STEPS = 200


class GuidedSVI(FactorEngine[State]):
    """The user's guide first learns to imitate the start of the default guide.

    A model and a guide that are both networks, as in an autoencoder, start from their own first weights.
    """

    window = GRADIENT_WINDOW

    def __init__(
        self, analysis: ModelAnalysis, options: FitOptions, start: FactorEngine[StartState] | None = None
    ) -> None:
        assert options.guide is not None
        self.analysis = analysis
        self.structure = analysis.structure
        self._default = ConjugateSVI(analysis, replace(options, optimizer=None, batch_size=None), start)
        self.notes = self._default.notes
        self.objective_size = self._default.objective_size
        self.updates = dict.fromkeys(self._default.updates, "gradient")
        self.updates |= dict.fromkeys(self._default.frozen_weights, "no")

        make_guide = partial(own_guide.guide_for, options.guide, analysis.model)
        self.guide = make_guide(analysis.data)
        guide_shapes = own_guide.param_shapes(self.guide, analysis.data)
        is_amortised = own_guide.is_amortised(self.guide, analysis.data)
        self.is_autoencoder = is_amortised and bool(analysis.weight_shapes)
        self._imitates = options.init is not None or not self.is_autoencoder
        self._weight_names = [
            *analysis.weight_shapes,
            *(name for name, shapes in guide_shapes.items() if is_amortised or isinstance(shapes, dict)),
        ]

        minibatches = None
        if options.batch_size is not None and options.batch_size < analysis.data.n_users:
            minibatches = Minibatches(analysis, options.batch_size, self.guide, make_guide)
        n_batches = 1 if minibatches is None else minibatches.count
        optimizer = options.optimizer or default_optimizer(analysis, self._weight_names, n_batches)
        self._steps = Steps(
            analysis, self.guide, (), self._default.frozen_weights, optimizer, options.dropout, minibatches
        )
        self._imitate = jax.jit(self._imitation)
        saved_weights = list(guide_shapes) if own_guide.is_function(self.guide) else []
        self._builder = PosteriorBuilder(analysis, self.guide, saved_weights, is_amortised)

    def init(self, rng: np.random.Generator) -> State:
        data = self.analysis.data
        if not self._imitates:
            return self._steps.first_state({}, int(rng.integers(2**32)), data)
        start, _ = self._default.advance(self._default.init(rng), _SETTLING_STEPS)
        params = self._default.params(start)
        weights = {name: params[name] for name in self.analysis.weight_shapes}
        guide_params = self._imitate(params, start.mask_seed, data)
        return self._steps.first_state(guide_params | weights, int(start.mask_seed), data)

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        return self._steps.advance(state, steps, self.analysis.data, {})

    def posterior(self, state: State) -> Posterior:
        return self._builder.posterior(self._steps.params(state), state.mask_seed, self.analysis.data)

    def _imitation(self, start: Params, seed: jax.Array, data: ModelData) -> Params:
        """Fit the user's guide with the default guide as the model, which minimises their divergence."""
        target = freeze_params(self.analysis.guide, start)
        optimizer: optax.GradientTransformation = imitation_optimizer(self._weight_names, _IMITATION_STEPS)
        svi = SVI(target, self.guide, optimizer, ClosedFormELBO())

        def step(_: jax.Array, state: SVIState) -> SVIState:
            state, _loss = svi.stable_update(state, data)
            return state

        state = jax.lax.fori_loop(0, _IMITATION_STEPS, step, svi.init(jax.random.key(seed), data))
        return svi.get_params(state)
