"""The forward pass of BERT, RoBERTa and DistilBERT, from a checkpoint's own arrays."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from probrec.errors import InputError

# (token ids, mask), each texts × places → texts × places × width
Transformer = Callable[[np.ndarray, np.ndarray], Any]

_FIRST_POSITION = {"bert": 0, "distilbert": 0, "roberta": 2, "xlm-roberta": 2, "camembert": 2}
_OTHER_NAMES = {
    r"^(bert|distilbert|roberta)\.": "",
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
}


def from_checkpoint(config: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Transformer:
    kind = config.get("model_type")
    usual = config.get("hidden_act", config.get("activation")) == "gelu"
    if (
        kind not in _FIRST_POSITION
        or not usual
        or config.get("position_embedding_type", "absolute") != "absolute"
    ):
        raise InputError(
            f"From safetensors, only plain {', '.join(_FIRST_POSITION)} models are read, not this {kind!r} "
            "one. Use an ONNX export of it."
        )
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

    def run(ids: np.ndarray, mask: np.ndarray) -> jax.Array:
        x = _normalise(words[ids] + places[: ids.shape[1]], first_norm, "embeddings", epsilon)
        for layer in layers:
            x = _layer(x, mask, layer, heads, epsilon)
        return x

    return run


@partial(jax.jit, static_argnames=("name", "epsilon"))
def _normalise(x: jax.Array, weights: Mapping[str, Any], name: str, epsilon: float) -> jax.Array:
    x = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=epsilon)
    return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]


@partial(jax.jit, static_argnames=("heads", "epsilon"))
def _layer(
    x: jax.Array, mask: jax.Array, weights: Mapping[str, Any], heads: int, epsilon: float
) -> jax.Array:
    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    shape, x = x.shape, x.reshape(-1, x.shape[-1])
    with jax.default_matmul_precision("highest"):
        parts = (dense(x, f"attention.self.{part}") for part in ("query", "key", "value"))
        query, key, value = (part.reshape(*shape[:2], heads, -1) for part in parts)
        mixed = jax.nn.dot_product_attention(query, key, value, mask=mask[:, None, None] > 0).reshape(x.shape)
        x = _normalise(x + dense(mixed, "attention.output.dense"), weights, "attention.output", epsilon)
        hidden = jax.nn.gelu(dense(x, "intermediate.dense"), approximate=False)
        return _normalise(x + dense(hidden, "output.dense"), weights, "output", epsilon).reshape(shape)
