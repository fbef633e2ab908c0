"""SVI for any model: natural-gradient steps where a site is conjugate, and optax elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
from numpyro import handlers
from numpyro.infer import SVI

from probrec.data.interactions import Interactions
from probrec.distributions.dropout import dropout as with_dropout
from probrec.inference.engine import CountEngine, averaging_step, repeat
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.closed_forms import Moments
from probrec.inference.svi.elbo import ClosedFormELBO, Objective, Values
from probrec.inference.svi.guide import Site, parameter
from probrec.inference.svi.minibatches import Minibatches, by_row
from probrec.inference.svi.posterior_builder import PosteriorBuilder
from probrec.inference.svi.warm_start import HasMaskSeed, RefitsWeights
from probrec.inference.weights import weights_from
from probrec.serving.posterior import Gamma, Posterior
from probrec.sparse.batches import Batches
from probrec.sparse.compiler import jit
from probrec.sparse.counts import ModelData

_SCALES = 10.0 ** np.arange(-2, 2.1, 0.5)
_GUIDE_RATES = {"concentration": 0.2, "mean": 0.2, "loc": 0.2, "scale": 0.05}


class State(NamedTuple):
    conjugate: Values  # the parameters that take natural-gradient or least-squares steps
    svi: Any  # NumPyro's state for all the others, if there are any
    steps: Any
    mask_seed: Any


def default_optimizer(analysis: ModelAnalysis, batches: int = 1) -> optax.GradientTransformation:
    """Adam, with long steps for the guide, which works in logs, and short ones for a network's weights."""

    def role(name: str) -> str:
        ending = name.rpartition("_")[2]
        return "model" if name in analysis.weights else ending if ending in _GUIDE_RATES else "loc"

    def slowing(rate: float) -> optax.GradientTransformation:
        return optax.adam(lambda step: rate / (1 + step / (50 * batches)), b2=0.9)

    optimizers = {role: slowing(rate) for role, rate in _GUIDE_RATES.items()} | {"model": optax.adam(0.01)}
    return optax.partition(optimizers, lambda params: {name: role(name) for name in params})


def freeze_params(function: Callable[..., Any], params: Values) -> Callable[..., Any]:
    """With these parameters fixed, and hidden from the optimiser."""
    return handlers.block(handlers.substitute(function, params), hide=list(params))


class ConjugateSVI(CountEngine[State]):
    """`start` is the model's own hand-written engine, if it has one. Other models start as HPF does.

    If that engine can `refit` the model's weights, it does so after each window, and they take no gradients.
    """

    def __init__(
        self,
        model: Any,
        data: Interactions,
        default_start: Callable[[Interactions, int], CountEngine[Any]],
        dropout: float = 0.0,
        optimizer: Any = None,
        batch_size: int | None = None,
        start: CountEngine[Any] | None = None,
    ) -> None:
        self.analysis = analysis = ModelAnalysis(model, data)
        self.structure, self.dropout = analysis.structure, dropout
        names = [*analysis.guide.sites, *analysis.weights]
        self.updates = {name: "coordinate" if name in analysis.conjugate else "gradient" for name in names}
        self.objective_size = None if start is None else start.objective_size
        self._refit = start.refit if isinstance(start, RefitsWeights) else None
        self.held_weights = list(analysis.weights) if self._refit else []
        self.updates |= dict.fromkeys(self.held_weights, "least-squares")
        self._has_gradients = "gradient" in self.updates.values()
        self.window = 20 if self._has_gradients else 5
        self.minibatches = None
        if batch_size is not None and batch_size < data.n_users:
            self.minibatches = Minibatches(analysis, data.matrix, batch_size)
        self._batch_count = self.minibatches.count if self.minibatches else 1

        optimizer = optimizer or default_optimizer(analysis, self._batch_count)
        self._svi = SVI(self._model, self._guide, optimizer, ClosedFormELBO())
        self._start, self._is_own_start = start or default_start(data, analysis.factors), start is not None
        self._scale: float | None = None
        self._init_svi = jax.jit(self._svi.init)
        self._advance = jit(lambda state, steps, *data: repeat(partial(self._epoch, *data), state, steps))
        self._builder = PosteriorBuilder(analysis, analysis.guide)

    def _model(self, data: ModelData, conjugate: Values, mask_seed: jax.Array, weights: Any) -> None:
        model = freeze_params(self._scaled(self.analysis.model, weights), conjugate)
        (with_dropout(model, rate=self.dropout, salt=mask_seed) if self.dropout else model)(data)

    def _guide(self, data: ModelData, conjugate: Values, mask_seed: jax.Array, weights: Any) -> None:
        guide = self.analysis.guide if weights is None or not self.minibatches else self.minibatches.guide
        freeze_params(self._scaled(guide, weights), conjugate)(data)

    def _scaled(self, fn: Callable[..., Any], weights: Any) -> Callable[..., Any]:
        return fn if weights is None or not self.minibatches else self.minibatches.scaled(fn, weights)

    def params(self, state: State) -> Values:
        return state.conjugate | (self._svi.get_params(state.svi) if self._has_gradients else {})

    def init(self, rng: np.random.Generator) -> State:
        """HPF's start leaves open how scale is shared between users and items, so the priors decide."""
        warmed_up: HasMaskSeed = self._start.init(rng)
        start, seed = self._start.posterior(warmed_up), int(warmed_up.mask_seed)
        if self._is_own_start:
            weights = {name: weights_from(start, name, tree) for name, tree in self.analysis.weights.items()}
            return self._state_from(start, weights, seed)

        def at_scale(scale: float) -> State:
            factors = (start[site] for site in self._start.structure.factor_sites)
            sides = zip(self.analysis.source_sites, factors, (scale, 1 / scale), strict=True)
            return self._state_from(
                {site: Gamma(q.concentration, q.rate / s) for site, q, s in sides if site}, {}, seed
            )

        if self._scale is None:
            elbos = [float(self.advance(at_scale(scale), 2)[1][1]) for scale in _SCALES]
            self._scale = _SCALES[np.nan_to_num(elbos, nan=-np.inf).argmax()]
        return at_scale(self._scale)

    def _state_from(self, start: Posterior, weights: Values, seed: int) -> State:
        params = dict(weights)
        dtype = jnp.result_type(float)  # that of the model's own arrays
        for name, site in self.analysis.guide.sites.items():
            vague = Gamma(*np.full((2, 1, *site.shape), 10.0)) if name in self.analysis.conjugate else None
            if (q := start.get(name, vague)) is not None:
                params |= {parameter(name, role): x.astype(dtype) for role, x in _roles(site, q).items()}
        held = [
            parameter(name, role) for name in self.analysis.conjugate for role in ("concentration", "mean")
        ]
        held += self.held_weights
        conjugate, mask_seed, svi = {name: params.pop(name) for name in held}, np.uint32(seed), None
        if self._has_gradients:
            key = np.array([0, seed], np.uint32)
            svi = self._init_svi(key, self.analysis.data, conjugate, mask_seed, None, init_params=params)
        return jax.device_put(State(conjugate, svi, np.int32(0), mask_seed))

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        state, elbos = self._advance(
            state, steps, self.analysis.data, self.minibatches and self.minibatches.batches
        )
        if self._refit and steps == self.window:
            state = state._replace(conjugate=self._refit(state.conjugate))
        return state, elbos

    def _epoch(self, data: ModelData, batches: Batches | None, state: State) -> tuple[State, jax.Array]:
        def on_batch(state: State, batch: Batches) -> tuple[State, jax.Array]:
            return self._step(state, replace(batch.data, text=data.text), batch.weights)

        if batches is None or not self.minibatches:
            return self._step(state, data, None)
        return self.minibatches.epoch(on_batch, state, batches)

    def _step(self, state: State, data: ModelData, weights: Any) -> tuple[State, jax.Array]:
        mask_seed = state.mask_seed + state.steps.astype(jnp.uint32)
        conjugate, svi = dict(state.conjugate), state.svi
        if self._has_gradients:
            svi, loss = self._svi.update(svi, data, conjugate, mask_seed, weights)
        model, guide = (
            partial(fn, data, state.conjugate, mask_seed, weights) for fn in (self._model, self._guide)
        )
        objective = Objective(jax.random.key(mask_seed), self.params(state._replace(svi=svi)), model, guide)
        elbo = -loss if self._has_gradients else objective.elbo()

        # Noisy targets are averaged, though not so slowly that they lose touch with the gradient steps.
        averaging = jnp.maximum(averaging_step(state.steps // self._batch_count), 0.2 * self._has_gradients)
        local = self.minibatches.local if self.minibatches else set()
        moments = dict(objective.moments)
        for name in sorted(self.analysis.conjugate, key=lambda name: name not in local):
            old, size = (
                objective.marginals[name],
                averaging if self.dropout or self.analysis.draws_terms else 1.0,
            )
            slopes = jax.grad(lambda own, name=name: objective.log_joint(moments | {name: own}, name))(
                moments[name]
            )
            if name in local:  # a user's own terms are all in the batch, so their scale is taken out again
                slopes = Moments(*(x / self._batch_count for x in slopes))
                size = size * by_row(weights > 0, old.rate.ndim)
            elif local:
                size = averaging / self._batch_count
            concentration = (1 - size) * old.concentration + size * jnp.maximum(1 + slopes.mean_log, 1e-6)
            rate = (1 - size) * old.rate - size * slopes.mean
            moments[name] = Moments.of(dist.Gamma(concentration, rate, validate_args=False))
            conjugate[parameter(name, "concentration")] = concentration
            conjugate[parameter(name, "mean")] = moments[name].mean
        return State(conjugate, svi, state.steps + 1, state.mask_seed), elbo

    def posterior(self, state: State) -> Posterior:
        return self._builder.posterior(self.params(state), state.mask_seed)


def _roles(site: Site, q: Any) -> dict[str, np.ndarray]:
    """The parameters that bring a site's guide near to `q`."""
    if site.is_point:
        return {"mean": q.mean[0]}
    if site.family == "normal":
        return {"loc": np.log(q.mean[0])}
    return {
        "gamma": {"concentration": q.concentration[0], "mean": q.mean[0]},
        "dirichlet": {"concentration": q.concentration[0]},
    }.get(site.family, {})
