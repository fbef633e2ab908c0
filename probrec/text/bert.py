"""The forward pass of BERT, RoBERTa, DistilBERT and MPNet, from a checkpoint's own arrays."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

# (token ids, mask), each texts × places → texts × places × width
Transformer = Callable[[np.ndarray, np.ndarray], Any]

_FIRST_POSITION = {"bert": 0, "distilbert": 0, "roberta": 2, "xlm-roberta": 2, "camembert": 2, "mpnet": 2}
MODEL_TYPES = tuple(_FIRST_POSITION)
_EXACT_DISTANCES, _BUCKETS_A_SIDE = 8, 16  # in MPNet
_OTHER_NAMES = {
    r"^(bert|distilbert|roberta|mpnet)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^transformer\.": "encoder.",
    r"q_lin": "self.query",
    r"k_lin": "self.key",
    r"v_lin": "self.value",
    r"out_lin": "output.dense",
    r"sa_layer_norm": "attention.output.LayerNorm",
    r"ffn\.lin1": "intermediate.dense",
    r"ffn\.lin2": "output.dense",
    r"output_layer_norm": "output.LayerNorm",
    r"attn\.q\.": "self.query.",
    r"attn\.k\.": "self.key.",
    r"attn\.v\.": "self.value.",
    r"attn\.o\.": "output.dense.",
    r"attention\.LayerNorm": "attention.output.LayerNorm",
}


def can_run(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") in MODEL_TYPES
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def count_positions(config: Mapping[str, Any]) -> int | None:
    """The most tokens that the model can read, if its config says."""
    rows = config.get("max_position_embeddings")
    return rows and rows - _FIRST_POSITION.get(config.get("model_type", ""), 0)


def from_checkpoint(config: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Transformer:
    """For a config that `can_run`."""
    kind = config["model_type"]
    weights = {}
    for name, array in arrays.items():
        for pattern, usual_name in _OTHER_NAMES.items():
            name = re.sub(pattern, usual_name, name)
        if name.startswith(("embeddings.", "encoder.")):
            weights[name] = np.ascontiguousarray(
                array.T if array.ndim == 2 and name[:3] == "enc" else array, "f"
            )
    words = weights.pop("embeddings.word_embeddings.weight")
    places = weights.pop("embeddings.position_embeddings.weight")[_FIRST_POSITION[kind] :]
    places = places + weights.pop("embeddings.token_type_embeddings.weight", [0])[0]

    def of_layer(number: int) -> dict[str, np.ndarray]:
        prefix = f"encoder.layer.{number}."
        return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}

    layers = jax.device_put(
        [of_layer(n) for n in range(config.get("num_hidden_layers") or config["n_layers"])]
    )
    heads, epsilon = (
        config.get("num_attention_heads") or config["n_heads"],
        config.get("layer_norm_eps", 1e-12),
    )
    first_norm = {name: x for name, x in weights.items() if name.startswith("embeddings.LayerNorm")}
    bias_table = weights.get("encoder.relative_attention_bias.weight")  # heads × buckets

    def run(ids: np.ndarray, mask: np.ndarray) -> jax.Array:
        x = _normalise(words[ids] + places[: ids.shape[1]], first_norm, "embeddings", epsilon)
        bias = None if bias_table is None else bias_table[:, _distance_buckets(ids.shape[1])]
        for layer in layers:
            x = _layer(x, mask, bias, layer, heads, epsilon)
        return x

    return run


def _distance_buckets(length: int) -> np.ndarray:
    """Queries × keys. MPNet has a bucket for each short distance, and then two for each doubling."""
    offsets = np.arange(length) - np.arange(length)[:, None]
    distances = np.abs(offsets)
    doublings = np.log2(np.maximum(distances / _EXACT_DISTANCES, 1))
    buckets = np.minimum(distances, _EXACT_DISTANCES) + (2 * doublings).astype(int)
    return np.minimum(buckets, _BUCKETS_A_SIDE - 1) + _BUCKETS_A_SIDE * (offsets > 0)


@partial(jax.jit, static_argnames=("name", "epsilon"))
def _normalise(x: jax.Array, weights: Mapping[str, Any], name: str, epsilon: float) -> jax.Array:
    x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=epsilon)
    return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]


@partial(jax.jit, static_argnames=("heads", "epsilon"))
def _layer(
    x: jax.Array,
    mask: jax.Array,
    bias: jax.Array | None,
    weights: Mapping[str, Any],
    heads: int,
    epsilon: float,
) -> jax.Array:
    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    shape, x = x.shape, x.reshape(-1, x.shape[-1])
    with jax.default_matmul_precision("highest"):
        parts = (dense(x, f"attention.self.{part}") for part in ("query", "key", "value"))
        query, key, value = (part.reshape(*shape[:2], heads, -1) for part in parts)
        mixed = jax.nn.dot_product_attention(query, key, value, bias, mask[:, None, None] > 0)
        mixed = mixed.reshape(x.shape)
        x = _normalise(x + dense(mixed, "attention.output.dense"), weights, "attention.output", epsilon)
        hidden = jax.nn.gelu(dense(x, "intermediate.dense"), approximate=False)
        return _normalise(x + dense(hidden, "output.dense"), weights, "output", epsilon).reshape(shape)
