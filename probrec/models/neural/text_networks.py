"""The modules of the text autoencoder and of ConvMF."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from probrec.models.neural.base import Drop, Inputs, keep_all
from probrec.models.neural.pair_networks import dense, table

_SIDE = 32  # the width of the genre branch, and of the title branch
_WIDTHS = (3, 4, 5)


class BiLSTM(nnx.Module):
    def __init__(self, n_words: int, width: int) -> None:
        self.words = table(n_words, width) if n_words else None
        self.forward, self.backward = (
            nnx.OptimizedLSTMCell(width, _SIDE // 2, rngs=nnx.Rngs(0)) for _ in "fb"
        )

    def __call__(self, tokens: jax.Array, lengths: jax.Array) -> jax.Array:
        """Each text's last state in both directions. `tokens` are word numbers, or an encoder's features."""
        steps = (self.words(tokens) if self.words else tokens).swapaxes(0, 1)
        is_token = jnp.arange(len(steps))[:, None, None] < lengths[:, None]

        def last_state(cell: Any, reverse: bool) -> jax.Array:
            def read(old: Any, step: Any) -> tuple[Any, None]:
                return jax.tree.map(lambda a, b: jnp.where(step[1], a, b), cell(old, step[0])[0], old), None

            blank = jnp.zeros((len(tokens), _SIDE // 2), steps.dtype)
            return jax.lax.scan(read, (blank, blank), (steps, is_token), reverse=reverse)[0][1]

        return jnp.hstack([last_state(self.forward, False), last_state(self.backward, True)])


class Coder(nnx.Module):
    """From users' 0/1 rows to their codes, and on to a score for each item."""

    def __init__(self, n_items: int, width: int, side_width: int, reads_ratings: bool) -> None:
        self.ratings = table(n_items, width) if reads_ratings else None
        self.inner = nnx.List([dense(width, width // 2 or 1), dense(width // 2 or 1, width)] * reads_ratings)
        self.side = dense(side_width, side_width) if side_width else None
        self.encoder = dense(width * reads_ratings + side_width, width)
        self.decoder = dense(width, n_items)

    def __call__(self, rows: jax.Array, item_side: jax.Array, drop: Drop = keep_all) -> jax.Array:
        rows, branches = rows * jax.lax.rsqrt(jnp.maximum(rows.sum(1, keepdims=True), 1)), []
        if self.ratings:
            first = rows @ self.ratings.embedding[...]
            branches.append(first + self.inner[1](drop(jax.nn.relu(self.inner[0](first)))))
        if self.side:
            pooled = rows @ item_side * rows.max(1, keepdims=True)  # a mean
            branches.append(jax.nn.relu(self.side(pooled)))
        return drop(jnp.tanh(self.encoder(jnp.hstack(branches))))


class Autoencoder(nnx.Module):
    def __init__(self, inputs: Inputs, width: int, reads_ratings: bool) -> None:
        tokens, genres = inputs.get("tokens"), inputs.get("genres")
        self.genres = None if genres is None else table(genres.shape[1], _SIDE)
        self.titles = (
            None
            if tokens is None
            else BiLSTM(*(len(inputs["words"]), _SIDE) if tokens.ndim == 2 else (0, tokens.shape[2]))
        )
        side_width = _SIDE * ((genres is not None) + (tokens is not None))
        self.coder = Coder(len(inputs["popularity"]), width, side_width, reads_ratings)

    def item_side(self, inputs: Inputs) -> jax.Array:
        parts = [jnp.zeros((len(inputs["popularity"]), 0), jnp.float32)]
        if self.genres:
            parts.append(inputs["genres"] @ self.genres.embedding[...])
        if self.titles:
            parts.append(self.titles(inputs["tokens"], inputs["lengths"]))
        return jnp.hstack(parts)

    def __call__(self, rows: jax.Array, inputs: Inputs, drop: Drop) -> jax.Array:
        return self.coder.decoder(self.coder(rows, self.item_side(inputs), drop))


class Convolution(nnx.Module):
    def __init__(self, n_words: int, embedding: int, filters: int, factors: int) -> None:
        self.words = table(n_words, embedding)
        self.filters = nnx.List([dense(width * embedding, filters) for width in _WIDTHS])
        self.hidden, self.output = dense(len(_WIDTHS) * filters, 2 * filters), dense(2 * filters, factors)

    def __call__(self, tokens: jax.Array, drop: Drop = keep_all) -> jax.Array:
        """Token 0 is padding. A product with shifted copies is faster on a CPU than XLA's convolution."""
        length, padded = tokens.shape[1], jnp.pad(tokens, ((0, 0), (0, max(_WIDTHS) - 1)))
        words, pooled = self.words(padded) * (padded > 0)[..., None], []
        for width, layer in zip(_WIDTHS, self.filters, strict=True):
            windows = jnp.concatenate([words[:, at : at + length] for at in range(width)], axis=2)
            pooled.append(jax.nn.relu(jnp.where(tokens[..., None] > 0, layer(windows), 0).max(1)))
        return jnp.tanh(self.output(drop(jnp.tanh(self.hidden(jnp.hstack(pooled))))))
