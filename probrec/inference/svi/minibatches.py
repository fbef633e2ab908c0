"""Steps on minibatches of users: which sites are theirs, how they are scaled, and their rows of a state."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import scipy.sparse as sp
from numpyro import handlers
from numpyro.primitives import Messenger

from probrec.errors import InputError
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.guide import AutoConjugate
from probrec.sparse.batches import Batches, user_batches
from probrec.sparse.counts import ModelData


class Minibatches:
    def __init__(self, analysis: ModelAnalysis, matrix: sp.csr_array, size: int) -> None:
        self.batches, self._n_users = user_batches(matrix, analysis.data, size), matrix.shape[0]
        self.count = len(self.batches.weights)
        first = replace(jax.tree.map(lambda x: x[0], self.batches.data), text=analysis.data.text)
        self.guide = AutoConjugate(analysis.model)
        try:
            self.guide.find_sites(first)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The model fails on a minibatch ({error}). Size the user plate by data.n_users, "
                "and index your own arrays of users by data.user_rows."
            ) from error
        whole, part = (
            _shapes(analysis.model, guide, data)
            for guide, data in ((analysis.guide, analysis.data), (self.guide, first))
        )
        self.local = {name for name in whole if whole[name] != part[name]}
        for name in self.local:
            if any(shape[:1] != (first.n_users,) for shape in part[name][:1]):
                raise InputError(
                    f"For minibatches, {name!r} must be in the user plate, with users as axis 0."
                )

    def scaled(self, fn: Callable[..., Any], weights: jax.Array) -> Callable[..., Any]:
        """The model or the guide, with each user of the batch standing for `weights` users."""
        return _ScaleUsers(fn, self.local, weights)

    def epoch(
        self, step: Callable[[Any, Batches], tuple[Any, jax.Array]], state: Any, batches: Batches
    ) -> Any:
        """`step` on each batch in turn. It sees only that batch's rows of the state."""

        def is_local(path: Any, x: Any) -> bool:
            named = any(getattr(key, "key", None) in self.local for key in path)
            return named and jnp.shape(x)[:1] == (self._n_users,)

        def on_batch(state: Any, batch: Batches) -> tuple[Any, jax.Array]:
            rows = batch.data.user_rows
            real_rows = jnp.where(batch.weights > 0, rows, self._n_users)

            def put_back(path: Any, old: Any, new: Any) -> Any:
                return old.at[real_rows].set(new, mode="drop") if is_local(path, old) else new

            part, elbo = step(
                jax.tree.map_with_path(lambda p, x: x[rows] if is_local(p, x) else x, state), batch
            )
            return jax.tree.map_with_path(put_back, state, part), elbo

        state, elbos = jax.lax.scan(on_batch, state, batches)
        return state, elbos.mean()


class _ScaleUsers(Messenger):
    def __init__(self, fn: Callable[..., Any], sites: set[str], weights: jax.Array) -> None:
        super().__init__(fn)
        self.sites, self.weights = sites, weights

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and message["name"] in self.sites:
            weights = by_row(self.weights, len(message["fn"].batch_shape))
            message["scale"] = weights if message["scale"] is None else weights * message["scale"]


def by_row(weights: jax.Array, ndim: int) -> jax.Array:
    return weights.reshape(-1, *[1] * (ndim - 1))


def _shapes(model: Any, guide: AutoConjugate, data: ModelData) -> dict[str, list[tuple[int, ...]]]:
    """Of each parameter's arrays, and each sample site's batch and event."""
    shapes = {}

    def look() -> None:
        drawn = handlers.trace(handlers.seed(guide, 0)).get_trace(data)
        trace = handlers.trace(handlers.replay(handlers.seed(model, 0), drawn)).get_trace(data)
        for name, message in (drawn | trace).items():
            if message["type"] == "sample":
                shapes[name] = [tuple(message["fn"].batch_shape), tuple(message["fn"].event_shape)]
            elif message["type"] == "param":
                shapes[name] = [jnp.shape(x) for x in jax.tree.leaves(message["value"])]

    jax.eval_shape(look)
    return shapes
