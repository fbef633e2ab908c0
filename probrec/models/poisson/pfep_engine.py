"""Coordinate ascent for PFEP: sweeps under a fixed prior, and now and then an update of the network."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from probrec.data.interactions import Interactions
from probrec.data.model_data import TextData
from probrec.inference import hpf_ascent
from probrec.inference.engine import FactorEngine, repeat
from probrec.inference.hpf_ascent import HPFAscent
from probrec.inference.start import neighbourhood_counts
from probrec.inference.svi.guide import parameter
from probrec.inference.updates.gamma import Prior
from probrec.inference.updates.poisson import TINY
from probrec.inference.updates.special import log_gamma
from probrec.inference.weights import weights_as_posterior
from probrec.models.poisson import normal_items
from probrec.models.poisson.normal_items import NormalPrior
from probrec.models.poisson.regression import NetworkState, Regression, regress
from probrec.models.poisson.results import WEIGHTS_SITE
from probrec.models.poisson.text_layer import Apply, Network, Weights, run_network, sum_of_squares
from probrec.serving.posterior import Posterior, Structure
from probrec.sparse.compiler import jit
from probrec.sparse.counts import SparseCounts
from probrec.sparse.csr import Array

_MIN_OUTPUT = 1e-6
_COUNTS_FOR_HALF_IMPORTANCE = 2.0  # an item with this many counts weighs half in the regression
_SWEEPS_PER_UPDATE = 10
_WARM_UP_UPDATES = (5, 3, 2, 2, 3, 8)  # after each window of the warm-up, in multiples of the usual steps
_OBJECTIVE_PER_PAIR = 4  # under the Normal prior, the tolerance is a share of this much for each non-zero

SVIParams: TypeAlias = dict[str, jax.Array | Weights]


class NetworkSettings(NamedTuple):
    network: Network
    text: TextData
    ridge: float
    weight_precision: float  # the ridge on the scale of the log density
    steps: int  # of each update of the weights


class ShapePrior(NamedTuple):
    """How the Gamma prior's shapes follow from the network's outputs."""

    base_shape: float
    strength: float

    def shapes(self, outputs: jax.Array) -> jax.Array:
        """Each item's `strength` is shared out among the factors, which are the last axis."""
        positive = jnp.maximum(outputs, _MIN_OUTPUT)
        shares = positive / positive.sum(-1, keepdims=True)
        return self.base_shape + self.strength * shares


class GammaState(NamedTuple):
    factors: hpf_ascent.State
    network: NetworkState
    prior_shape: jax.Array  # items × factors, from the network's outputs
    log_normaliser: jax.Array  # by item, of the prior with those shapes

    @property
    def mask_seed(self) -> jax.Array:
        return self.factors.mask_seed


class NormalState(NamedTuple):
    factors: normal_items.State
    network: NetworkState

    @property
    def mask_seed(self) -> jax.Array:
        return self.factors.mask_seed


State = TypeVar("State", GammaState, NormalState)


class _Alternation(FactorEngine[State]):
    """When the factors are swept, and when the network is updated. A subclass does each of the two."""

    def __init__(self, settings: NetworkSettings, importance: np.ndarray) -> None:
        self._settings = settings
        self._apply = settings.network.apply
        self._regression = Regression.of(settings.network, settings.text, importance, settings.ridge)

    def init(self, rng: np.random.Generator) -> State:
        weights = jax.tree.map(jnp.array, self._settings.network.first_weights)  # updates overwrite this copy
        outputs = run_network(self._apply, weights, self._settings.text)
        state = self._first_state(rng, NetworkState(weights, outputs))
        for multiple in _WARM_UP_UPDATES:
            state, _ = self._sweep(state, self.window)
            state = self.update_network(state, multiple * self._settings.steps)
        return state

    def advance(self, state: State, steps: int) -> tuple[State, jax.Array]:
        penalty = _penalty(state.network, self._settings.weight_precision)
        state, elbos = self._sweep(state, steps)
        is_update_due = int(state.factors.sweeps) % _SWEEPS_PER_UPDATE < steps
        if is_update_due:
            state = self.update_network(state, self._settings.steps)
        return state, elbos - penalty

    def posterior(self, state: State) -> Posterior:
        return self._factor_sites(state) | weights_as_posterior(WEIGHTS_SITE, state.network.weights)

    @abstractmethod
    def update_network(self, state: State, steps: int) -> State:
        """Fit the network to the factors, and give the items the prior that follows."""

    @abstractmethod
    def _first_state(self, rng: np.random.Generator, network: NetworkState) -> State: ...

    @abstractmethod
    def _sweep(self, state: State, steps: int) -> tuple[State, jax.Array]: ...

    @abstractmethod
    def _factor_sites(self, state: State) -> Posterior: ...


@jax.jit
def _penalty(network: NetworkState, precision: float) -> jax.Array:
    return sum_of_squares(network.weights) * (precision / 2)


# The Gamma prior


class GammaAscent(_Alternation[GammaState]):
    """HPF's sweeps. The network is fitted to each item's shares of its counts.

    `hpf` is for the same model without text, whose items have the same total prior shape.
    """

    def __init__(
        self, hpf: HPFAscent, shape_prior: ShapePrior, settings: NetworkSettings, data: Interactions
    ) -> None:
        totals = data.matrix.sum(axis=0)
        super().__init__(settings, importance=totals / (totals + _COUNTS_FOR_HALF_IMPORTANCE))
        self._hpf = hpf
        self._shape_prior = shape_prior
        self.structure = replace(hpf.structure, has_network=True)

    def update_network(self, state: GammaState, steps: int) -> GammaState:
        flat_prior = self._hpf.item_prior
        return _update_gamma(state, steps, self._apply, self._regression, self._shape_prior, flat_prior)

    def refit(self, params: SVIParams) -> SVIParams:
        """The same update for SVI's parameters. Weights that maximise the ELBO rank new items far worse."""
        weights = params[WEIGHTS_SITE]
        shape = params[parameter("item_factors", "concentration")]
        assert isinstance(weights, dict)
        assert not isinstance(shape, dict)
        steps = self._settings.steps
        refitted = _refit(weights, shape, steps, self._apply, self._regression, self._shape_prior)
        return params | {WEIGHTS_SITE: refitted}

    def _first_state(self, rng: np.random.Generator, network: NetworkState) -> GammaState:
        flat_prior = self._hpf.item_prior
        shape = np.full(network.outputs.shape, flat_prior.shape, np.float32)
        log_normaliser = np.full(len(shape), flat_prior.log_normaliser, np.float32)
        factors = self._hpf.first_state(rng)
        return GammaState(factors, network, jax.device_put(shape), jax.device_put(log_normaliser))

    def _sweep(self, state: GammaState, steps: int) -> tuple[GammaState, jax.Array]:
        prior = self._hpf.item_prior._replace(shape=state.prior_shape, log_normaliser=state.log_normaliser)
        factors, elbos = self._hpf.advance_under(prior, state.factors, steps)
        return state._replace(factors=factors), elbos

    def _factor_sites(self, state: GammaState) -> Posterior:
        return self._hpf.posterior(state.factors)


@partial(jit, static_argnames="apply", donate_argnames="state")
def _update_gamma(
    state: GammaState,
    steps: int,
    apply: Apply,
    regression: Regression,
    shape_prior: ShapePrior,
    flat_prior: Prior,
) -> GammaState:
    """The items keep their counts, on top of the new prior shapes."""
    counts = _counts_in(state.factors.items.shape, state.prior_shape)
    network = regress(apply, regression, state.network, _shares_of(counts), steps)

    prior_shape = shape_prior.shapes(network.outputs)
    log_gamma_change = log_gamma(jnp.asarray(flat_prior.shape)) - log_gamma(prior_shape)
    log_normaliser = flat_prior.log_normaliser + log_gamma_change.sum(1)
    items = state.factors.items._replace(shape=prior_shape + counts)
    return GammaState(state.factors._replace(items=items), network, prior_shape, log_normaliser)


@partial(jit, static_argnames="apply")
def _refit(
    weights: Weights,
    shape: jax.Array,
    steps: int,
    apply: Apply,
    regression: Regression,
    shape_prior: ShapePrior,
) -> Weights:
    """The weights after an update towards the counts that the item factors' `shape` holds."""
    outputs = apply(weights, regression.text)
    counts = _counts_in(shape, shape_prior.shapes(outputs))
    target = _shares_of(counts).astype(outputs.dtype)
    return regress(apply, regression, NetworkState(weights, outputs), target, steps).weights


def _counts_in(shape: jax.Array, prior_shape: jax.Array) -> jax.Array:
    """Items × factors: what the counts have added to the prior's shapes."""
    return jnp.maximum(shape - prior_shape, 0)


def _shares_of(counts: Array) -> Array:
    return counts / (counts.sum(1, keepdims=True) + TINY)


# The Normal prior


class NormalAscent(_Alternation[NormalState]):
    """The thesis's updates. The network is fitted to the item factors."""

    structure = Structure(
        "user_factors", "item_factors", {"item_factors": "item", "user_factors": "user"}, has_network=True
    )

    def __init__(
        self, prior: NormalPrior, settings: NetworkSettings, data: Interactions, dropout: float
    ) -> None:
        super().__init__(settings, importance=np.ones(data.n_items))
        self._data = data
        self._factors = prior.factors
        self._sweep_settings = normal_items.Settings.of(prior, dropout)
        self.objective_size = _OBJECTIVE_PER_PAIR * data.matrix.nnz

    def update_network(self, state: NormalState, steps: int) -> NormalState:
        network = _update_normal(state.network, state.factors.beta, steps, self._apply, self._regression)
        return NormalState(state.factors, network)

    def _first_state(self, rng: np.random.Generator, network: NetworkState) -> NormalState:
        """The network is fitted once before any sweep, or its blank outputs would pull the factors level."""
        shares = _shares_of(neighbourhood_counts(self._data.matrix, self._factors, rng).items)
        factors = normal_items.first_state(self._data, shares, self._sweep_settings, rng)
        return self.update_network(NormalState(factors, network), _WARM_UP_UPDATES[0] * self._settings.steps)

    def _sweep(self, state: NormalState, steps: int) -> tuple[NormalState, jax.Array]:
        centre = state.network.outputs
        factors, elbos = _sweep_normal(state.factors, steps, centre, self._data.counts, self._sweep_settings)
        return NormalState(factors, state.network), elbos

    def _factor_sites(self, state: NormalState) -> Posterior:
        return normal_items.posterior(state.factors, self._sweep_settings)


@partial(jit, static_argnames="apply", donate_argnames="network")
def _update_normal(
    network: NetworkState, beta: jax.Array, steps: int, apply: Apply, regression: Regression
) -> NetworkState:
    return regress(apply, regression, network, beta, steps)


@partial(jit, donate_argnames="state")
def _sweep_normal(
    state: normal_items.State,
    steps: int,
    centre: jax.Array,
    counts: SparseCounts,
    settings: normal_items.Settings,
) -> tuple[normal_items.State, jax.Array]:
    return repeat(lambda state: normal_items.sweep(state, centre, counts, settings), state, steps)
