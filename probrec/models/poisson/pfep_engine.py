"""Coordinate ascent for PFEP: sweeps under a fixed prior, and now and then an update of the network."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.engine import repeat
from probrec.inference.start import neighbourhood_counts
from probrec.inference.svi.guide import parameter
from probrec.inference.updates.special import log_gamma
from probrec.inference.weights import weights_as_posterior
from probrec.models.poisson import normal_items, regression
from probrec.models.poisson.hpf_engine import HPFAscent
from probrec.models.poisson.pfep import PFEP, WEIGHTS_SITE
from probrec.models.poisson.regression import Fitted, Problem
from probrec.models.poisson.text_layer import squares
from probrec.serving.posterior import Posterior, Structure
from probrec.sparse.compiler import jit

_HALF_TRUST = 2.0  # an item with this many counts weighs half in the regression
_SWEEPS_AN_UPDATE = 10
_ADAM_STEPS = 15
_START_STEPS = (5, 3, 2, 2, 3, 8)  # times as many, after each window of the warm-up


class State(NamedTuple):
    factors: Any
    network: Fitted
    prior: Any  # of the item factors, from the network's outputs

    @property
    def mask_seed(self) -> Any:
        return self.factors.mask_seed


class _Ascent:
    """A subclass has the sweeps, and says what the network is fitted to."""

    window = 5

    def __init__(self, model: PFEP, data: Interactions, importance: np.ndarray) -> None:
        self.model: Any = model.resolve(data)
        self.data, text = data, model.text_of(data)
        sides = {site: site.partition("_")[0] for site in ("item_factors", *model.latent_sites)}
        self.structure = Structure("user_factors", "item_factors", sides)
        self._blank, self._apply = self.model.network_for(text)
        self._problem = Problem(text, jnp.asarray(importance[:, None], jnp.float32), float(model.ridge))
        self._inverses = None
        if model.network is None:
            self._inverses = _inverse_curvatures(self._problem, self._blank)
        self._steps = model.weight_steps or (1 if model.network is None else _ADAM_STEPS)
        self._outputs = jit(self._apply)
        self._update = jit(self._updated, donate_argnums=0)

    def init(self, rng: np.random.Generator) -> State:
        weights = jax.tree.map(jnp.array, self._blank)
        state = self._first_state(rng, Fitted(weights, self._outputs(weights, self._problem.text)))
        for times in _START_STEPS:
            state = self._sweep(state, self.window)[0]
            state = self.update_network(state, times * self._steps)
        return state

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        penalty = _squares(state.network.weights) * (self.model.weight_precision / 2)
        state, elbos = self._sweep(state, steps)
        if int(state.factors.sweeps) % _SWEEPS_AN_UPDATE < steps:
            state = self.update_network(state, self._steps)
        return state, elbos - penalty

    def update_network(self, state: State, steps: int) -> State:
        return self._update(state, steps, self._problem, self._inverses)

    def _updated(self, state: State, steps: int, problem: Problem, inverses: Any) -> State:
        return self._under(state, self._regress(state.network, self._target(state), steps, problem, inverses))

    def _regress(
        self, network: Fitted, target: jax.Array, steps: int, problem: Problem, inverses: Any
    ) -> Fitted:
        if inverses is None:
            return regression.adam(self._apply, problem, network, target, steps)
        return regression.conjugate_gradient(problem, inverses, network, target, steps)

    def posterior(self, state: State) -> Posterior:
        return self._factors(state) | weights_as_posterior(WEIGHTS_SITE, state.network.weights)

    def _first_state(self, rng: np.random.Generator, network: Fitted) -> State:
        raise NotImplementedError

    def _sweep(self, state: State, steps: int) -> tuple[State, jax.Array]:
        raise NotImplementedError

    def _target(self, state: State) -> jax.Array:
        raise NotImplementedError

    def _under(self, state: State, network: Fitted) -> State:
        raise NotImplementedError

    def _factors(self, state: State) -> Posterior:
        raise NotImplementedError


class GammaAscent(_Ascent):
    """HPF's sweeps. The network is fitted to each item's shares of its counts."""

    def __init__(self, model: PFEP, data: Interactions, dropout: float) -> None:
        totals = data.matrix.sum(axis=0)
        super().__init__(model, data, totals / (totals + _HALF_TRUST))
        self._hpf = HPFAscent(self.model.without_text(), data, dropout)
        self._refit = jit(self._refitted)

    def refit(self, params: dict[str, Any]) -> dict[str, Any]:
        """The same update for SVI's parameters. Weights that maximise the ELBO rank new items far worse."""
        return self._refit(params, self._problem, self._inverses)

    def _refitted(self, params: dict[str, Any], problem: Problem, inverses: Any) -> dict[str, Any]:
        network = Fitted(params[WEIGHTS_SITE], self._apply(params[WEIGHTS_SITE], problem.text))
        shapes = params[parameter("item_factors", "concentration")], self.model.item_shapes(network.outputs)
        target = _count_shares(*shapes).astype(network.outputs.dtype)
        network = self._regress(network, target, self._steps, problem, inverses)
        return params | {WEIGHTS_SITE: network.weights}

    def _first_state(self, rng: np.random.Generator, network: Fitted) -> State:
        flat = self._hpf.priors[1]
        shape = np.full(network.outputs.shape, flat.shape, np.float32)
        normaliser = np.full(len(shape), flat.log_normaliser, np.float32)
        return State(self._hpf.first_state(rng), network, jax.device_put((shape, normaliser)))

    def _sweep(self, state: State, steps: int) -> tuple[State, jax.Array]:
        prior = self._hpf.priors[1]._replace(shape=state.prior[0], log_normaliser=state.prior[1])
        factors, elbos = self._hpf.advance(state.factors, steps, prior)
        return state._replace(factors=factors), elbos

    def _target(self, state: State) -> jax.Array:
        return _count_shares(state.factors.items.shape, state.prior[0])

    def _under(self, state: State, network: Fitted) -> State:
        flat = self._hpf.priors[1]
        shape, items = self.model.item_shapes(network.outputs), state.factors.items
        normaliser = flat.log_normaliser + (log_gamma(jnp.asarray(flat.shape)) - log_gamma(shape)).sum(1)
        items = items._replace(shape=shape + jnp.maximum(items.shape - state.prior[0], 0))
        return State(state.factors._replace(items=items), network, (shape, normaliser))

    def _factors(self, state: State) -> Posterior:
        return self._hpf.posterior(state.factors)


class NormalAscent(_Ascent):
    """The thesis's updates. The network is fitted to the item factors."""

    def __init__(self, model: PFEP, data: Interactions, dropout: float) -> None:
        super().__init__(model, data, np.ones(data.n_items))
        self._settings = normal_items.Settings.of(self.model, dropout)
        self.objective_size = 4 * data.matrix.nnz

    def _first_state(self, rng: np.random.Generator, network: Fitted) -> State:
        counts = neighbourhood_counts(self.data.matrix, self.model.factors, rng)[1]
        shares = counts / (counts.sum(1, keepdims=True) + np.float32(1e-30))
        factors = normal_items.first_state(self.data, shares, self._settings, rng)
        return self.update_network(State(factors, network, None), _START_STEPS[0] * self._steps)

    def _sweep(self, state: State, steps: int) -> tuple[State, jax.Array]:
        factors, elbos = _normal_sweeps(
            state.factors, steps, state.network.outputs, self.data.counts, self._settings
        )
        return state._replace(factors=factors), elbos

    def _target(self, state: State) -> jax.Array:
        return state.factors.beta

    def _under(self, state: State, network: Fitted) -> State:
        return state._replace(network=network)

    def _factors(self, state: State) -> Posterior:
        return normal_items.posterior(state.factors, self._settings)


def _count_shares(shape: jax.Array, prior_shape: jax.Array) -> jax.Array:
    counts = jnp.maximum(shape - prior_shape, 0)
    return counts / (counts.sum(1, keepdims=True) + 1e-30)


def pfep_ascent(model: PFEP, data: Interactions, dropout: float = 0.0) -> _Ascent:
    return (GammaAscent if model.prior == "gamma" else NormalAscent)(model, data, dropout)


_inverse_curvatures = jit(regression.inverse_curvatures)
_squares = jax.jit(squares)


@partial(jit, donate_argnums=0)
def _normal_sweeps(state: normal_items.State, steps: int, *fixed: Any) -> tuple[Any, jax.Array]:
    return repeat(lambda state: normal_items.sweep(state, *fixed), state, steps)
