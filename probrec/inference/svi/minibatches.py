"""Steps on minibatches of users: which sites are theirs, how they are scaled, and their rows of a state."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp
import scipy.sparse as sp
from jax.tree_util import DictKey, KeyPath
from numpyro import handlers
from numpyro.primitives import Messenger

from probrec.distributions.traces import Message, ModelFunction, Trace, run_abstractly
from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.guide import AutoConjugate
from probrec.sparse.batches import Batches, user_batches
from probrec.sparse.counts import ModelData

State = TypeVar("State")
Shape = tuple[int, ...]


class Minibatches:
    """A site or a parameter is local if its shape follows the batch. Its axis 0 is then the user."""

    def __init__(self, analysis: ModelAnalysis, matrix: sp.csr_array, batch_size: int) -> None:
        self.batches = user_batches(matrix, analysis.data, batch_size)
        self.count = len(self.batches.weights)
        self._n_users = analysis.data.n_users

        first_batch = jax.tree.map(lambda stacked: stacked[0], self.batches.data)
        first_batch = replace(first_batch, text=analysis.data.text)
        self.guide = _guide_for_batch(analysis.model, first_batch)
        self.local_names = _find_local_names(analysis, self.guide, first_batch)

    def scaled(self, function: ModelFunction, user_weights: jax.Array) -> ModelFunction:
        """The model or the guide, with each user of the batch standing for as many users as their weight."""
        return _ScaleUsers(function, self.local_names, user_weights)

    def epoch(
        self, step: Callable[[State, Batches], tuple[State, jax.Array]], state: State, batches: Batches
    ) -> tuple[State, jax.Array]:
        """Take `step` on each batch in turn, and average the ELBOs. A step sees only its batch's rows."""

        def on_batch(state: State, batch: Batches) -> tuple[State, jax.Array]:
            batch_state, elbo = step(self._take_rows(state, batch), batch)
            return self._put_rows(state, batch, batch_state), elbo

        state, elbos = jax.lax.scan(on_batch, state, batches)
        return state, elbos.mean()

    def _take_rows(self, state: State, batch: Batches) -> State:
        def take(path: KeyPath, whole: jax.Array) -> jax.Array:
            return whole[batch.data.user_rows] if self._is_local(path, whole) else whole

        return jax.tree.map_with_path(take, state)

    def _put_rows(self, state: State, batch: Batches, batch_state: State) -> State:
        # The row that fills a short batch is sent out of range, where it is dropped.
        rows = jnp.where(batch.weights > 0, batch.data.user_rows, self._n_users)

        def put(path: KeyPath, whole: jax.Array, new: jax.Array) -> jax.Array:
            return whole.at[rows].set(new, mode="drop") if self._is_local(path, whole) else new

        return jax.tree.map_with_path(put, state, batch_state)

    def _is_local(self, path: KeyPath, array: jax.Array) -> bool:
        """An optimiser keeps its moments of a parameter under the parameter's name, so they are found too."""
        has_local_name = any(isinstance(key, DictKey) and key.key in self.local_names for key in path)
        return has_local_name and jnp.shape(array)[:1] == (self._n_users,)


class _ScaleUsers(Messenger):
    def __init__(self, function: ModelFunction, sites: set[str], user_weights: jax.Array) -> None:
        super().__init__(function)
        self.sites = sites
        self.user_weights = user_weights

    def process_message(self, message: Message) -> None:
        if message["type"] == "sample" and message["name"] in self.sites:
            weights = by_row(self.user_weights, len(message["fn"].batch_shape))
            message["scale"] = weights if message["scale"] is None else weights * message["scale"]


def by_row(vector: jax.Array, ndim: int) -> jax.Array:
    """The vector, shaped to broadcast along axis 0 of an array with `ndim` axes."""
    return jnp.expand_dims(vector, tuple(range(1, ndim)))


def _guide_for_batch(model: ModelFunction, batch: ModelData) -> AutoConjugate:
    guide = AutoConjugate(model)
    try:
        guide.find_sites(batch)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The model fails on a minibatch ({error}). Size the user plate by data.n_users, "
            "and index your own arrays of users by data.user_rows."
        ) from error
    return guide


def _find_local_names(analysis: ModelAnalysis, batch_guide: AutoConjugate, batch: ModelData) -> set[str]:
    whole_shapes = _shapes(analysis.model, analysis.guide, analysis.data)
    batch_shapes = _shapes(analysis.model, batch_guide, batch)
    local_names = [name for name in whole_shapes if whole_shapes[name] != batch_shapes[name]]
    for name in local_names:
        first_shape = batch_shapes[name][0]
        if first_shape[:1] != (batch.n_users,):
            raise InputError(f"For minibatches, {name!r} must be in the user plate, with users as axis 0.")
    return set(local_names)


def _shapes(model: ModelFunction, guide: AutoConjugate, data: ModelData) -> dict[str, list[Shape]]:
    """The shapes of each parameter's arrays, and of each sample site's batch and event."""

    def read_shapes() -> dict[str, list[Shape]]:
        guide_trace: Trace = handlers.trace(handlers.seed(guide, 0)).get_trace(data)
        replayed_model = handlers.replay(handlers.seed(model, 0), guide_trace)
        model_trace: Trace = handlers.trace(replayed_model).get_trace(data)
        shapes = {}
        for name, message in (guide_trace | model_trace).items():
            if message["type"] == "sample":
                shapes[name] = [tuple(message["fn"].batch_shape), tuple(message["fn"].event_shape)]
            elif message["type"] == "param":
                shapes[name] = [jnp.shape(array) for array in jax.tree.leaves(message["value"])]
        return shapes

    return run_abstractly(read_shapes)
