"""The modules of skip-gram, ProfileDNN and NeuMF."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from probrec.models.neural.base import Drop, keep_all


def dense(inputs: int, outputs: int, **options: Any) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, precision="highest", rngs=nnx.Rngs(0), **options)


def table(rows: int, width: int) -> nnx.Embed:
    return nnx.Embed(rows, width, rngs=nnx.Rngs(0))


class ItemVectors(nnx.Module):
    def __init__(self, n_items: int, dimensions: int) -> None:
        self.vectors, self.contexts = table(n_items, dimensions), table(n_items, dimensions)

    def __call__(self, groups: jax.Array, pool: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits of each item with those of its group, and with those of its group's pool."""
        vectors = self.vectors(groups)
        return vectors @ self.contexts(groups).mT, vectors @ self.contexts(pool).mT


class Tower(nnx.Module):
    """One side's part of the first layer, its factors and its bias: from its id, its numbers, or both."""

    def __init__(self, n_ids: int, n_numbers: int, width: int, factors: int) -> None:
        self.width, self.factors = width, factors
        self.of_numbers = dense(n_numbers, width + factors + 1) if n_numbers else None
        # Beside numbers, an id adjusts only the factors: more would unmask a rating left out of a mean.
        self.of_ids = (
            table(n_ids, factors if n_numbers else width + factors + 1)
            if n_ids and (factors or not n_numbers)
            else None
        )

    def __call__(self, ids: Any, numbers: Any) -> list[jax.Array]:
        outputs = self.of_numbers(numbers) if self.of_numbers else self.of_ids(ids)  # type: ignore[misc]
        hidden, factors, bias = jnp.split(outputs, [self.width, self.width + self.factors], axis=1)
        if self.of_numbers:
            factors = factors / 4 + (self.of_ids(ids) if self.of_ids else 0)
        return [hidden, factors, bias / 4 if self.of_numbers else bias]

    def sites(self, side: str, ids: Any, numbers: Any) -> dict[str, jax.Array]:
        return dict(
            zip((f"{side}_hidden", f"{side}_factors", f"{side}_bias"), self(ids, numbers), strict=True)
        )


class PairNetwork(nnx.Module):
    def __init__(self, user: Tower, item: Tower, activation: str) -> None:
        self.user, self.item, self.activation = user, item, activation
        widths = [*(max(user.width >> layer, 1) for layer in range(3)), 1]
        self.layers = nnx.List([dense(*sizes) for sizes in pairwise(widths)])

    def __call__(self, users: Any, items: Any, drop: Drop = keep_all) -> jax.Array:
        (hidden, theta, user_bias), (item_hidden, beta, item_bias) = self.user(*users), self.item(*items)
        hidden += item_hidden
        for layer in self.layers:
            hidden = getattr(jax.nn, self.activation)(hidden)
            hidden = layer(drop(hidden) if layer is self.layers[0] else hidden)
        return (hidden + user_bias + item_bias)[:, 0] + drop(theta * beta).sum(1)
