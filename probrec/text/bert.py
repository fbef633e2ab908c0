"""The forward pass of BERT, RoBERTa, DistilBERT and MPNet in JAX, from a checkpoint's own arrays."""

import re
from collections.abc import Mapping
from functools import partial

import jax
import numpy as np

from probrec.errors import InputError
from probrec.text.architecture import Architecture

Weights = Mapping[str, jax.Array | np.ndarray]

# These substitutions, in this order, give every checkpoint's arrays the names that BERT's have.
_BERT_NAMES = {
    r"^(bert|distilbert|roberta|mpnet)\.": "",
    # Early checkpoints of BERT
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    # DistilBERT
    r"^transformer\.": "encoder.",
    r"q_lin": "self.query",
    r"k_lin": "self.key",
    r"v_lin": "self.value",
    r"out_lin": "output.dense",
    r"sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    r"output_layer_norm": "output.LayerNorm",
    # MPNet
    r"attn\.q\.": "self.query.",
    r"attn\.k\.": "self.key.",
    r"attn\.v\.": "self.value.",
    r"attn\.o\.": "output.dense.",
    r"attention\.LayerNorm": "attention.output.LayerNorm",
}
# MPNet's buckets of relative position
_EXACT_DISTANCES = 8
_BUCKETS_PER_SIDE = 16


class Bert:
    """A transformer encoder, for an architecture that `runs_in_jax`."""

    def __init__(self, architecture: Architecture, checkpoint: Mapping[str, np.ndarray]) -> None:
        if architecture.n_layers is None or architecture.n_heads is None:
            raise InputError("The encoder's config.json lacks the number of its layers or of its heads.")
        weights = _standardised(checkpoint)
        self.n_heads = architecture.n_heads
        self.epsilon = architecture.layer_norm_epsilon

        # The embeddings stay on the host, since a batch looks up few of their rows.
        self.word_embedding = weights["embeddings.word_embeddings.weight"]
        positions = weights["embeddings.position_embeddings.weight"][architecture.first_position :]
        if "embeddings.token_type_embeddings.weight" in weights:
            # Every token is of the first type, as there is one text to a row.
            positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
        self.position_embedding = positions
        self.embedding_norm = _under("embeddings.LayerNorm.", weights)

        self.relative_bias = weights.get("encoder.relative_attention_bias.weight")  # heads × buckets
        layers = [_under(f"encoder.layer.{number}.", weights) for number in range(architecture.n_layers)]
        self.layers = jax.device_put(layers)

    def __call__(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The last layer's states (texts × tokens × width), from ids and a mask (texts × tokens)."""
        length = ids.shape[1]
        embedded = self.word_embedding[ids] + self.position_embedding[:length]
        states = _layer_norm(embedded, self.embedding_norm, self.epsilon)
        attention_bias = None
        if self.relative_bias is not None:
            attention_bias = self.relative_bias[:, _distance_buckets(length)]
        for weights in self.layers:
            states = _layer(states, mask, attention_bias, weights, self.n_heads, self.epsilon)
        return np.asarray(states)


def _standardised(checkpoint: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The encoder's arrays in float32, under BERT's names, with each dense layer as inputs × outputs."""
    weights = {}
    for name, array in checkpoint.items():
        for pattern, replacement in _BERT_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if name.startswith("embeddings."):
            weights[name] = np.ascontiguousarray(array, np.float32)
        elif name.startswith("encoder."):
            weights[name] = np.ascontiguousarray(array.T, np.float32)
    return weights


def _under(prefix: str, weights: Weights) -> Weights:
    """The arrays of one module, by their names within it."""
    return {name.removeprefix(prefix): array for name, array in weights.items() if name.startswith(prefix)}


def _distance_buckets(length: int) -> np.ndarray:
    """Queries × keys. MPNet has a bucket for each short distance, and then two for each doubling."""
    offsets = np.arange(length) - np.arange(length)[:, None]
    distances = np.abs(offsets)
    doublings = np.log2(np.maximum(distances / _EXACT_DISTANCES, 1))
    buckets = np.minimum(distances, _EXACT_DISTANCES) + (2 * doublings).astype(int)
    buckets = np.minimum(buckets, _BUCKETS_PER_SIDE - 1)
    return np.where(offsets > 0, buckets + _BUCKETS_PER_SIDE, buckets)


@partial(jax.jit, static_argnames="epsilon")
def _layer_norm(x: jax.Array, weights: Weights, epsilon: float) -> jax.Array:
    x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=epsilon)
    return x * weights["weight"] + weights["bias"]


@partial(jax.jit, static_argnames=("n_heads", "epsilon"))
def _layer(
    states: jax.Array,
    mask: jax.Array,
    attention_bias: jax.Array | None,
    weights: Weights,
    n_heads: int,
    epsilon: float,
) -> jax.Array:
    """Self-attention and then a feed-forward block, each with a residual connection and a layer norm."""
    n_texts, length, width = states.shape

    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        return _layer_norm(x, _under(f"{name}.", weights), epsilon)

    def by_head(x: jax.Array) -> jax.Array:
        return x.reshape(n_texts, length, n_heads, -1)

    x = states.reshape(-1, width)
    with jax.default_matmul_precision("highest"):
        query = by_head(dense(x, "attention.self.query"))
        key = by_head(dense(x, "attention.self.key"))
        value = by_head(dense(x, "attention.self.value"))
        attended = jax.nn.dot_product_attention(query, key, value, attention_bias, mask[:, None, None] > 0)
        attended = dense(attended.reshape(x.shape), "attention.output.dense")
        x = norm(x + attended, "attention.output.LayerNorm")

        hidden = jax.nn.gelu(dense(x, "intermediate.dense"), approximate=False)
        x = norm(x + dense(hidden, "output.dense"), "output.LayerNorm")
    return x.reshape(states.shape)
