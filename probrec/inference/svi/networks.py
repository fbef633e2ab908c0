"""SVI for the neural models. Weights are point estimates, and a step is one pass over the minibatches."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.svi import SVIState

from probrec.errors import check_choice
from probrec.inference.weights import weights_as_posterior, weights_from
from probrec.models.neural.base import NETWORK_SITE, Inputs, Neural
from probrec.serving.posterior import Point, Posterior

OPTIMIZERS = ("adam", "adamax", "nadam", "rmsprop", "adagrad", "adadelta", "sgd")
_FEWEST_BATCHES = 4
_MOST_DECAY = 0.03  # in one update
_EMBEDDING_SCALE = 0.05


class State(NamedTuple):
    svi: Any
    epochs: Any
    seed: Any


class NetworkSVI:
    structure, method, window = None, "svi", 1

    def __init__(
        self,
        model: Neural,
        inputs: Inputs,
        steps: int | None = None,
        batch_size: int | None = None,
        optimizer: Any = None,
    ) -> None:
        self.model, self.inputs, self._examples = model, jax.device_put(inputs), model.examples(inputs)
        batches = (
            math.ceil(self._examples / batch_size)
            if batch_size
            else max(math.ceil(self._examples / model.usual_batch), min(_FEWEST_BATCHES, self._examples))
        )
        self._batches = batches, math.ceil(self._examples / batches)
        self.usual_steps = steps or max(model.usual_epochs, math.ceil(model.fewest_updates / batches))
        self.window = math.ceil(self.usual_steps / 20)
        if isinstance(optimizer := optimizer or "adam", str):
            optimizer = self._named(optimizer, self.usual_steps * batches)
        self._svi = SVI(model, lambda *_: None, optimizer, Trace_ELBO())
        self._pass, self._summarise = jax.jit(self._epoch), jax.jit(partial(summarise, model))

    def _named(self, name: str, updates: int) -> optax.GradientTransformation:
        """On the mean example's loss, with weight decay, and a rate that falls to 0 along a cosine."""
        check_choice("optimizer", name, OPTIMIZERS)
        rate = optax.warmup_cosine_decay_schedule(0, self.model.learning_rate, updates // 20, updates + 1)
        decay = min(self.model.weight_decay / self._batches[0], _MOST_DECAY) / self.model.learning_rate
        return optax.chain(
            optax.scale(-1 / self._examples),
            getattr(optax, name)(1.0),
            optax.add_decayed_weights(decay, lambda p: jax.tree.map(lambda x: x.ndim > 1, p)),
            optax.scale_by_learning_rate(rate),
        )

    def first_weights(self, rng: np.random.Generator) -> Any:
        """Drawn in NumPy, as Flax's own start would compile a kernel for each shape."""

        def draw(path: Any, blank: Any) -> np.ndarray:
            scale = {"kernel": blank.shape[0] ** -0.5, "embedding": _EMBEDDING_SCALE}.get(path[-1].key, 0)
            return rng.standard_normal(blank.shape, np.float32) * np.float32(scale)

        return jax.tree.map_with_path(draw, blank_weights(self.model, self.inputs))

    def init(self, rng: np.random.Generator) -> State:
        self._svi.constrain_fn = lambda params: (
            params
        )  # no weight has a constraint, so SVI.init has nothing to find
        weights, seed = {NETWORK_SITE: self.first_weights(rng)}, rng.integers(2**32, dtype=np.uint32)
        return State(
            SVIState(jax.jit(self._svi.optim.init)(weights), None, np.array([0, seed], np.uint32)),
            np.int32(0),
            seed,
        )

    def advance(self, state: State, steps: int) -> tuple[State, Any]:
        elbos = []
        for _ in range(steps):
            state, elbo = self.epoch(state, self.inputs)
            elbos.append(elbo)
        return state, np.array(elbos)

    def epoch(self, state: State, inputs: Inputs) -> tuple[State, jax.Array]:
        order = np.random.default_rng([int(state.seed), int(state.epochs)]).permutation(self._examples)
        svi, elbo = self._pass(state.svi, np.resize(order.astype(np.int32), self._batches), inputs)
        return State(svi, np.int32(state.epochs) + 1, state.seed), elbo

    def _epoch(self, svi: Any, batches: jax.Array, inputs: Inputs) -> tuple[Any, jax.Array]:
        svi, losses = jax.lax.scan(lambda svi, rows: self._svi.update(svi, inputs, rows), svi, batches)
        return svi, -losses.mean()

    def weights(self, state: State) -> Any:
        return self._svi.get_params(state.svi)[NETWORK_SITE]

    def posterior(self, state: State) -> Posterior:
        sites = self._summarise(weights := self.weights(state), self.inputs)
        return weights_as_posterior(NETWORK_SITE, weights) | {
            site: Point(np.array(x)[None]) for site, x in sites.items()
        }


def blank_weights(model: Neural, inputs: Inputs) -> Any:
    return nnx.to_pure_dict(nnx.state(nnx.eval_shape(lambda: model.module(inputs)), nnx.Param))


def with_weights(module: Any, weights_like: Callable[[Any], Any]) -> Any:
    graph, state = nnx.split(module)
    nnx.replace_by_pure_dict(state, weights_like(nnx.to_pure_dict(state)))
    return nnx.merge(graph, state)


def summarise(model: Neural, weights: Any, inputs: Inputs) -> dict[str, jax.Array]:
    return model.summarise(with_weights(model.module(inputs), lambda _: weights), inputs)


def summarise_chains(model: Neural, posterior: Posterior, inputs: Inputs, site: str) -> np.ndarray:
    """That site for other inputs, from a fit's weights."""
    blank, chains = blank_weights(model, inputs), range(posterior["item_factors"].shape[0])
    run = jax.jit(partial(summarise, model))
    return np.stack(
        [run(weights_from(posterior, NETWORK_SITE, blank, chain), inputs)[site] for chain in chains]
    )
