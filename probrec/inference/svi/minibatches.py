"""Steps on minibatches of users: which sites are theirs, how they are scaled, and their rows of a state."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import DictKey, KeyPath
from numpyro import handlers
from numpyro.primitives import Messenger

from probrec.data.model_data import ModelData
from probrec.distributions.traces import Message, ModelFunction, Trace, run_abstractly
from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.apart import check_users_are_apart, needing_all_users
from probrec.inference.svi.batches import Batches, user_batches
from probrec.inference.svi.guide import AutoConjugate

State = TypeVar("State")
Shapes = dict[tuple[str, str], list[tuple[int, ...]]]  # by "model" or "guide", and by name


class Minibatches:
    """A site or a parameter is local if its shape follows the batch. Its axis 0 is then the user."""

    def __init__(
        self,
        analysis: ModelAnalysis,
        batch_size: int,
        whole_guide: ModelFunction,
        make_guide: Callable[[ModelData], ModelFunction],
    ) -> None:
        self.batches = user_batches(analysis.rows, analysis.data, batch_size)
        self.count = len(self.batches.weights)
        self._n_users = analysis.data.n_users

        first_batch = jax.tree.map(lambda stacked: np.asarray(stacked)[0], self.batches)
        batch_data = jax.device_put(first_batch.with_items_of(analysis.data))
        with needing_all_users("on a minibatch"):
            self.guide = make_guide(batch_data)
            batch_shapes = _shapes(analysis.model, self.guide, batch_data)
        whole_shapes = _shapes(analysis.model, whole_guide, analysis.data)
        self.local_names = _find_local_names(whole_shapes, batch_shapes, batch_data.n_users)
        check_users_are_apart(analysis, "minibatches")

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


def default_minibatches(analysis: ModelAnalysis, batch_size: int | None) -> Minibatches | None:
    """For the default guide."""

    def make_guide(batch: ModelData) -> AutoConjugate:
        guide = AutoConjugate(analysis.model)
        guide.find_sites(batch)
        return guide

    if batch_size is None or batch_size >= analysis.data.n_users:
        return None
    return Minibatches(analysis, batch_size, analysis.guide, make_guide)


def _find_local_names(whole: Shapes, in_batch: Shapes, batch_size: int) -> set[str]:
    local_keys = [key for key in whole if whole[key] != in_batch[key]]
    for _, name in local_keys:
        if any(shapes[0][:1] != (batch_size,) for key, shapes in in_batch.items() if key[1] == name):
            raise InputError(f"For minibatches, {name!r} must be in the user plate, with users as axis 0.")
    return {name for _, name in local_keys}


def _shapes(model: ModelFunction, guide: ModelFunction, data: ModelData) -> Shapes:
    """The shapes of each parameter's arrays, and of each sample site's batch and event."""

    def read_shapes() -> Shapes:
        guide_trace: Trace = handlers.trace(handlers.seed(guide, 0)).get_trace(data)
        replayed_model = handlers.replay(handlers.seed(model, 0), guide_trace)
        model_trace: Trace = handlers.trace(replayed_model).get_trace(data)
        shapes = {}
        for owner, trace in (("model", model_trace), ("guide", guide_trace)):
            for name, message in trace.items():
                if message["type"] == "sample":
                    shapes[owner, name] = [tuple(message["fn"].batch_shape), tuple(message["fn"].event_shape)]
                elif message["type"] == "param":
                    shapes[owner, name] = [jnp.shape(array) for array in jax.tree.leaves(message["value"])]
        return shapes

    return run_abstractly(read_shapes)
