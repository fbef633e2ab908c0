"""The Flax modules of the text autoencoder and of ConvMF. Their attributes' names are in model files."""

import jax
import jax.numpy as jnp
from flax import nnx

from probrec.models.neural.layers import Array, Coder, Layer, RatingsBranch, keep_all
from probrec.models.neural.modules import dense, embedding
from probrec.models.neural.text_inputs import ItemInputs, Titles

_SIDE_WIDTH = 32  # of the genre branch, and of the title branch
_STATE_WIDTH = _SIDE_WIDTH // 2  # of each of the BiLSTM's directions
_WINDOWS = (3, 4, 5)  # the lengths of the filters, in words

_LSTMState = tuple[jax.Array, jax.Array]  # the memory and the output


class BiLSTM(nnx.Module):
    def __init__(self, titles: Titles) -> None:
        self.words = embedding(titles.n_words, _SIDE_WIDTH) if titles.n_words else None
        width = _SIDE_WIDTH if titles.n_words else titles.tokens.shape[2]
        self.forward = nnx.OptimizedLSTMCell(width, _STATE_WIDTH, rngs=nnx.Rngs(0))
        self.backward = nnx.OptimizedLSTMCell(width, _STATE_WIDTH, rngs=nnx.Rngs(0))

    def __call__(self, titles: Titles) -> jax.Array:
        """Each title's last output in both directions."""
        tokens = jnp.asarray(titles.tokens)
        vectors = tokens if self.words is None else self.words(tokens)
        steps = vectors.swapaxes(0, 1)  # positions × items × width
        is_token = jnp.arange(len(steps))[:, None, None] < titles.lengths[:, None]
        forward = _last_output(self.forward, steps, is_token, reverse=False)
        backward = _last_output(self.backward, steps, is_token, reverse=True)
        return jnp.hstack([forward, backward])


def _last_output(
    cell: nnx.OptimizedLSTMCell, steps: jax.Array, is_token: jax.Array, reverse: bool
) -> jax.Array:
    def read(state: _LSTMState, position: tuple[jax.Array, jax.Array]) -> tuple[_LSTMState, None]:
        """Padding leaves the state as it is."""
        vectors, is_read = position
        new_state, _ = cell(state, vectors)
        return jax.tree.map(lambda new, old: jnp.where(is_read, new, old), new_state, state), None

    zeros = jnp.zeros((steps.shape[1], _STATE_WIDTH), steps.dtype)
    (_, output), _ = jax.lax.scan(read, (zeros, zeros), (steps, is_token), reverse=reverse)
    return output


class CoderWeights(nnx.Module):
    """The layers from users' 0/1 rows to their codes, and the decoder from there to the items' scores."""

    def __init__(self, n_items: int, width: int, side_width: int, reads_ratings: bool) -> None:
        narrow = max(width // 2, 1)
        ratings_width = width if reads_ratings else 0
        self.ratings = embedding(n_items, width) if reads_ratings else None
        self.inner = nnx.List([dense(width, narrow), dense(narrow, width)] if reads_ratings else [])
        self.side = dense(side_width, side_width) if side_width else None
        self.encoder = dense(ratings_width + side_width, width)
        self.decoder = dense(width, n_items)

    def __call__(self, used: jax.Array, item_side: jax.Array, drop: Layer[jax.Array] = keep_all) -> jax.Array:
        """The users' codes."""
        ratings = None
        if self.ratings is not None:
            ratings = RatingsBranch(self.ratings.embedding[...], *self.inner)
        coder = Coder(ratings, self.side, self.encoder, jax.nn.relu)
        return coder(used, item_side, drop)


class Autoencoder(nnx.Module):
    def __init__(self, items: ItemInputs, width: int, reads_ratings: bool) -> None:
        self.genres = None if items.genres is None else embedding(items.genres.shape[1], _SIDE_WIDTH)
        self.titles = None if items.titles is None else BiLSTM(items.titles)
        side_width = sum(_SIDE_WIDTH for branch in (self.genres, self.titles) if branch is not None)
        self.coder = CoderWeights(items.n_items, width, side_width, reads_ratings)

    def item_side(self, items: ItemInputs) -> jax.Array:
        """Items × units: what their genres and their titles say. With neither, there are no units."""
        branches: list[Array] = [jnp.zeros((items.n_items, 0), jnp.float32)]
        if self.genres is not None and items.genres is not None:
            branches.append(items.genres @ self.genres.embedding[...])
        if self.titles is not None and items.titles is not None:
            branches.append(self.titles(items.titles))
        return jnp.hstack(branches)

    def __call__(self, used: jax.Array, items: ItemInputs, drop: Layer[jax.Array]) -> jax.Array:
        """Users × items: the scores."""
        codes = self.coder(used, self.item_side(items), drop)
        return self.coder.decoder(codes)


class Convolution(nnx.Module):
    def __init__(self, n_words: int, word_width: int, filters: int, factors: int) -> None:
        self.words = embedding(n_words, word_width)
        self.filters = nnx.List([dense(window * word_width, filters) for window in _WINDOWS])
        self.hidden = dense(len(_WINDOWS) * filters, 2 * filters)
        self.output = dense(2 * filters, factors)

    def __call__(self, tokens: jax.Array, drop: Layer[jax.Array] = keep_all) -> jax.Array:
        """From texts × positions to texts × factors. Token 0 is padding."""
        length = tokens.shape[1]
        padded = jnp.pad(tokens, ((0, 0), (0, max(_WINDOWS) - 1)))
        words = self.words(padded) * (padded > 0)[..., None]
        is_token = tokens[..., None] > 0
        pooled = []
        for window, layer in zip(_WINDOWS, self.filters, strict=True):
            # On a CPU, a product with shifted copies is faster than XLA's convolution.
            shifted = [words[:, shift : shift + length] for shift in range(window)]
            responses = layer(jnp.concatenate(shifted, axis=2))
            strongest = jnp.where(is_token, responses, 0).max(1)
            pooled.append(jax.nn.relu(strongest))
        hidden = jnp.tanh(self.hidden(jnp.hstack(pooled)))
        return jnp.tanh(self.output(drop(hidden)))
