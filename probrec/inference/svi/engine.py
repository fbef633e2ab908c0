"""SVI for any model, with the default guide."""

from __future__ import annotations

import warnings
from functools import cached_property

import jax
import numpy as np

from probrec.distributions.gaussian import GaussianFactorization
from probrec.distributions.traces import Params
from probrec.inference.engine import FactorEngine
from probrec.inference.options import FitOptions
from probrec.inference.svi import warm_start
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.factor_start import FactorStart, Start
from probrec.inference.svi.minibatches import default_minibatches
from probrec.inference.svi.natural_gradients import Masks
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.inference.svi.steps import State, Steps
from probrec.inference.svi.warm_start import RefitsWeights, StartState
from probrec.serving.posterior import Posterior

_FEWEST_SETTLING_STEPS = 5
GRADIENT_WINDOW = 20  # gradient steps are noisy, so their progress is judged over more of them
_TOLERANCE_SLACK = 2  # with a confidence, the lists stop improving long before the ELBO does
_USER_SCALES = 10.0 ** np.arange(-2, 2.1, 0.5)


class ConjugateSVI(FactorEngine[State]):
    """Natural-gradient steps where a site is conjugate, and optax elsewhere.

    Args:
        options: Of which it reads `dropout`, `optimizer`, `batch_size` and `init`.
        start: The model's own hand-written engine, which starts all its sites. If that engine
            `RefitsWeights`, it does so after each window, and the weights take no gradient steps.
    """

    is_autoencoder = False

    def __init__(
        self, analysis: ModelAnalysis, options: FitOptions, start: FactorEngine[StartState] | None = None
    ) -> None:
        self.analysis = analysis
        self.structure = analysis.structure
        self.notes: list[str] = []
        self._init = {} if options.init is None else warm_start.checked_init(analysis, options.init)
        self._own_start = start
        self._user_scale: np.float64 | None = None  # for the default start. The first chain chooses it
        self._moving: Masks = {}
        if start is not None:
            self.objective_size = start.objective_size
        elif analysis.main.kind is GaussianFactorization:  # its density can put the ELBO anywhere, even at 0
            self.objective_size = analysis.data.n_pairs
        self._has_confidence = "confidence" in analysis.likelihood_arrays
        if self._has_confidence and not (options.dropout or options.batch_size or analysis.has_sampled_terms):
            self.window = 1
        self._refit = start.refit if isinstance(start, RefitsWeights) else None
        self.frozen_weights: list[str] = [] if self._refit is None else list(analysis.weight_shapes)

        self.updates = {name: self._kind_of_step(name) for name in [*analysis.sites, *analysis.weight_shapes]}
        minibatches = default_minibatches(analysis, options.batch_size)
        optimizer = None
        if "gradient" in self.updates.values():
            from probrec.inference.svi.optimizer import default_optimizer  # optax is slow to import

            self.window = GRADIENT_WINDOW
            n_batches = 1 if minibatches is None else minibatches.count
            optimizer = options.optimizer or default_optimizer(analysis, analysis.weight_shapes, n_batches)
        elif options.optimizer is not None:
            self.notes.append("optimizer= is unused, as no site takes gradient steps")
        self.steps = Steps(
            analysis,
            analysis.guide,
            analysis.conjugate_sites,
            self.frozen_weights,
            optimizer,
            options.dropout,
            minibatches,
        )
        self._builder = PosteriorBuilder(analysis, analysis.guide)

    def init(self, rng: np.random.Generator) -> State:
        start = self._start(rng)
        for note in start.notes:
            if note not in self.notes:
                self.notes.append(note)
                warnings.warn(f"In this model, {note}.", stacklevel=1)
        # The masks are the same for every call, so the steps are compiled once.
        self._moving = dict.fromkeys(sorted(start.held), np.True_)
        if start.scaled:
            if self._user_scale is None:
                self._user_scale = self._best_user_scale(start)
            start = start.rescaled(self._user_scale)
        state = self._first_state(start)
        if self._has_confidence:
            self.objective_size = _TOLERANCE_SLACK * self._weight_of_uses(state)
        if start.held and not start.held.issuperset(self.updates):
            still = dict.fromkeys(self._moving, np.False_)
            settled, _ = self.steps.advance(
                state, max(self.window, _FEWEST_SETTLING_STEPS), self.analysis.data, still
            )
            state = settled._replace(steps=state.steps)
        return state

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        state, elbos = self.steps.advance(state, steps, self.analysis.data, self._moving)
        if self._refit is not None and steps == self.window:
            state = state._replace(frozen=self._refit(state.frozen))
        return state, elbos

    def posterior(self, state: State) -> Posterior:
        return self._builder.posterior(self.params(state), state.mask_seed, self.analysis.data)

    def params(self, state: State) -> Params:
        return self.steps.params(state)

    def _kind_of_step(self, name: str) -> str:
        if name in self.frozen_weights:
            return "least-squares"
        return "coordinate" if name in self.analysis.conjugate_sites else "gradient"

    def _weight_of_uses(self, state: State) -> float:
        """The sum of the used pairs' precisions, which sets the scale of the ELBO's gains."""
        posterior = self.posterior(state)
        precision, confidence = (
            posterior[self.analysis.argument_site(x)].mean.item() for x in ("precision", "confidence")
        )
        return precision * (self.analysis.data.n_pairs + confidence * self.analysis.data.total)

    # The start

    @cached_property
    def _factor_start(self) -> FactorStart:
        return FactorStart(self.analysis)

    def _start(self, rng: np.random.Generator) -> Start:
        gives_factors = warm_start.gives_factors(self.analysis, self._init)
        if self._own_start is not None:
            start = warm_start.warm_up(self.analysis, self._own_start, rng)
            if gives_factors:
                start = Start({}, start.weights, start.seed)
        elif gives_factors:
            start = Start({}, {}, int(rng.integers(2**32)))
        else:
            start = self._factor_start(rng)
        return warm_start.with_init(self.analysis, start, self._init)

    def _best_user_scale(self, start: Start) -> np.float64:
        """The default start leaves open how scale is shared between users and items, so the priors decide."""

        def elbo_after_one_step(user_scale: np.float64) -> float:
            _, elbos = self.advance(self._first_state(start.rescaled(user_scale)), 2)
            return float(elbos[1])

        elbos = [elbo_after_one_step(user_scale) for user_scale in _USER_SCALES]
        return _USER_SCALES[np.nan_to_num(elbos, nan=-np.inf).argmax()]

    def _first_state(self, start: Start) -> State:
        params = warm_start.start_params(self.analysis, start)
        return self.steps.first_state(params, start.seed, self.analysis.data)
