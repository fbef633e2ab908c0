"""SVI for a network. Its weights are point estimates, and a step is one pass over the minibatches."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Generic, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

import jax
import numpy as np
import optax
from flax import nnx
from jax.tree_util import KeyPath, keystr
from numpyro.infer import SVI, Trace_ELBO

from probrec.errors import check_choice
from probrec.inference.engine import Engine
from probrec.inference.options import FitOptions
from probrec.inference.weights import weights_as_posterior, weights_from
from probrec.serving.posterior import Point, Posterior

if TYPE_CHECKING:
    from probrec.inference.options import Optimizer

OPTIMIZERS: dict[str, Callable[[float], optax.GradientTransformation]] = {
    "adam": optax.adam,
    "adamax": optax.adamax,
    "nadam": optax.nadam,
    "rmsprop": optax.rmsprop,
    "adagrad": optax.adagrad,
    "adadelta": optax.adadelta,
    "sgd": optax.sgd,
}
_MIN_BATCHES = 4
_WINDOWS_PER_FIT = 20
_UPDATES_PER_WARMUP_UPDATE = 20
_MAX_DECAY_PER_UPDATE = 0.03
_EMBEDDING_SCALE = 0.05
_MAX_SHARED_PROGRAMS = 8

Inputs = TypeVar("Inputs", contravariant=True)  # a pytree of arrays
Module = TypeVar("Module", bound=nnx.Module)
Settings = ParamSpec("Settings")
Compiled = TypeVar("Compiled")
Weights: TypeAlias = dict[str, "Weights | jax.Array | np.ndarray"]  # nested as the module is
Summary: TypeAlias = Mapping[str, jax.Array | np.ndarray]  # by site


class Network(Protocol[Inputs, Module]):
    """A NumPyro function of a minibatch. It has no latent site, and one parameter: a module's weights."""

    @property
    def weights_site(self) -> str: ...

    def __call__(self, inputs: Inputs, rows: jax.Array) -> None: ...

    def module(self, inputs: Inputs) -> Module: ...

    def summarise(self, module: Module, inputs: Inputs) -> Summary:
        """What serving needs of each user and item, by site."""


class Schedule(NamedTuple):
    """The minibatches of a fit, and the size of its updates."""

    n_examples: int
    n_batches: int
    epochs: int
    learning_rate: float
    weight_decay: float  # in an epoch, at the full rate

    @property
    def batch_size(self) -> int:
        return math.ceil(self.n_examples / self.n_batches)

    def optimizer(self, name: str) -> optax.GradientTransformation:
        """On the mean example's loss, with weight decay, and a rate that falls to 0 along a cosine."""
        check_choice("optimizer", name, tuple(OPTIMIZERS))
        updates = self.epochs * self.n_batches
        warmup = updates // _UPDATES_PER_WARMUP_UPDATE
        rate = optax.warmup_cosine_decay_schedule(0, self.learning_rate, warmup, updates + 1)
        decay = min(self.weight_decay / self.n_batches, _MAX_DECAY_PER_UPDATE)
        return optax.chain(
            optax.scale(-1 / self.n_examples),  # each named optimiser flips the sign back
            OPTIMIZERS[name](1.0),
            optax.add_decayed_weights(decay / self.learning_rate, mask=_are_matrices),
            optax.scale_by_learning_rate(rate),
        )


def _are_matrices(weights: optax.Params) -> optax.Params:
    return jax.tree.map(lambda array: array.ndim > 1, weights)


def count_batches(n_examples: int, default_size: int, options: FitOptions) -> int:
    if options.batch_size is not None:
        return math.ceil(n_examples / options.batch_size)
    return max(math.ceil(n_examples / default_size), min(_MIN_BATCHES, n_examples))


class Descent(NamedTuple):
    """What one minibatch hands to the next."""

    optimizer: optax.OptState  # it holds the weights
    key: jax.Array | np.ndarray


class NetworkState(NamedTuple):
    descent: Descent
    epochs: np.int32
    seed: np.uint32  # of the order of the examples


class NetworkSVI(Engine[NetworkState], Generic[Inputs, Module]):
    """`pretrained` is added to the random start of the weights that it names, such as "words.embedding"."""

    follows_schedule = True

    def __init__(
        self,
        network: Network[Inputs, Module],
        inputs: Inputs,
        schedule: Schedule,
        optimizer: "Optimizer | None" = None,
        pretrained: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.inputs: Inputs = jax.device_put(inputs)
        self.default_steps = schedule.epochs
        self.window = math.ceil(schedule.epochs / _WINDOWS_PER_FIT)
        self._network = network
        self._schedule = schedule
        self._pretrained = pretrained or {}
        self._program = _program(network, schedule, optimizer or "adam")

    def init(self, rng: np.random.Generator) -> NetworkState:
        weights = self._first_weights(rng)
        seed = np.uint32(rng.integers(2**32, dtype=np.uint32))
        key = np.array([0, seed], np.uint32)  # a raw key, as making a typed one would compile a kernel
        optimizer = self._program.init({self._network.weights_site: weights})
        return NetworkState(Descent(optimizer, key), np.int32(0), seed)

    def advance(self, state: NetworkState, steps: int) -> tuple[NetworkState, np.ndarray]:
        elbos = []
        for _ in range(steps):
            state, elbo = self.epoch(state, self.inputs)
            elbos.append(elbo)
        return state, np.array(elbos)

    def posterior(self, state: NetworkState) -> Posterior:
        summary = {site: Point(np.array(value)[None]) for site, value in self.summary(state).items()}
        return self.weight_sites(state) | summary

    def epoch(self, state: NetworkState, inputs: Inputs) -> tuple[NetworkState, jax.Array]:
        """One pass over the shuffled examples, and its mean ELBO. The first ones fill the last minibatch."""
        schedule = self._schedule
        rng = np.random.default_rng([int(state.seed), int(state.epochs)])
        order = rng.permutation(schedule.n_examples).astype(np.int32)
        batches = np.resize(order, (schedule.n_batches, schedule.batch_size))
        descent, elbo = self._program.epoch(state.descent, batches, inputs)
        return NetworkState(descent, np.int32(state.epochs) + 1, state.seed), elbo

    def summary(self, state: NetworkState) -> Summary:
        return self._program.summarise(self._weights(state), self.inputs)

    def weight_sites(self, state: NetworkState) -> Posterior:
        return weights_as_posterior(self._network.weights_site, self._weights(state))

    def _weights(self, state: NetworkState) -> Weights:
        return self._program.optimizer.get_params(state.descent.optimizer)[self._network.weights_site]

    def _first_weights(self, rng: np.random.Generator) -> Weights:
        """They are drawn in NumPy, as Flax's own start would compile a kernel for each shape."""

        def draw(path: KeyPath, blank: jax.ShapeDtypeStruct) -> np.ndarray:
            scales = {"kernel": blank.shape[0] ** -0.5, "embedding": _EMBEDDING_SCALE}
            scale = scales.get(keystr(path[-1:], simple=True), 0.0)  # biases start at 0
            noise = rng.standard_normal(blank.shape, np.float32) * np.float32(scale)
            noise += self._pretrained.get(keystr(path, simple=True, separator="."), 0.0)
            return noise

        return jax.tree.map_with_path(draw, blank_weights(self._network, self.inputs))


class _Program(Generic[Inputs, Module]):
    """The compiled functions of a fit. They hold no data, so fits with equal settings share them."""

    def __init__(self, network: Network[Inputs, Module], schedule: Schedule, optimizer: "Optimizer") -> None:
        if isinstance(optimizer, str):
            optimizer = schedule.optimizer(optimizer)
        self._network = network
        self._elbo = Trace_ELBO()
        # NumPyro gives every kind of optimiser one interface. `SVI.init` would trace the network once more.
        self.optimizer = SVI(network, _empty_guide, optimizer, self._elbo).optim
        self.init = jax.jit(self.optimizer.init)
        self.epoch = jax.jit(self._epoch)
        self.summarise = _summariser(network)

    def _epoch(self, descent: Descent, batches: jax.Array, inputs: Inputs) -> tuple[Descent, jax.Array]:
        def update(descent: Descent, rows: jax.Array) -> tuple[Descent, jax.Array]:
            next_key, key = jax.random.split(descent.key)

            def loss_of(params: dict[str, Weights]) -> tuple[jax.Array, None]:
                return self._elbo.loss(key, params, self._network, _empty_guide, inputs, rows), None

            (loss, _), optimizer = self.optimizer.eval_and_update(loss_of, descent.optimizer)
            return Descent(optimizer, next_key), loss

        descent, losses = jax.lax.scan(update, descent, batches)
        return descent, -losses.mean()


def _shared(make: Callable[Settings, Compiled]) -> Callable[Settings, Compiled]:
    """Equal settings get the same jitted functions again, and with them JAX's compilations."""
    cached: Callable[..., Compiled] = lru_cache(_MAX_SHARED_PROGRAMS)(make)

    def get(*args: Settings.args, **kwargs: Settings.kwargs) -> Compiled:
        try:
            hash(args)
        except TypeError:  # a subclass may have a setting that is a list or an array
            return make(*args, **kwargs)
        return cached(*args, **kwargs)

    return get


@_shared
def _program(
    network: Network[Inputs, Module], schedule: Schedule, optimizer: "Optimizer"
) -> _Program[Inputs, Module]:
    return _Program(network, schedule, optimizer)


def _empty_guide(inputs: object, rows: jax.Array) -> None:
    """A network has no latent site."""


@_shared
def _summariser(network: Network[Inputs, Module]) -> Callable[[Weights, Inputs], Summary]:
    @jax.jit
    def summarise(weights: Weights, inputs: Inputs) -> Summary:
        graph, state = nnx.split(network.module(inputs))
        nnx.replace_by_pure_dict(state, weights)
        return network.summarise(nnx.merge(graph, state), inputs)

    return summarise


def blank_weights(network: Network[Inputs, Module], inputs: Inputs) -> Weights:
    """The tree of the module's weights, with only their shapes."""
    module = nnx.eval_shape(lambda: network.module(inputs))
    return nnx.to_pure_dict(nnx.state(module, nnx.Param))


def summarise_chains(
    network: Network[Inputs, Module], posterior: Posterior, inputs: Inputs, site: str
) -> np.ndarray:
    """One site of the summary for other inputs, from a fit's weights. Axis 0 is the chain."""
    blank = blank_weights(network, inputs)
    summarise = _summariser(network)
    n_chains = next(iter(posterior.values())).shape[0]
    by_chain = [weights_from(posterior, network.weights_site, blank, chain) for chain in range(n_chains)]
    return np.stack([summarise(weights, inputs)[site] for weights in by_chain])
