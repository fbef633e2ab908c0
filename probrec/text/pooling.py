"""From a text's tokens to one vector, as a Sentence Transformers model's own modules prescribe."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from probrec.errors import check_choice
from probrec.text.repository import Repository

Layer = Callable[[np.ndarray], np.ndarray]

# Each takes tokens × width.
_MODES: dict[str, Layer] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, 0, weights=np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
# Older configs have a flag for each mode. Several modes are joined in this order.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Layer] = {"Tanh": np.tanh, "Identity": lambda x: x}


class Pooling(NamedTuple):
    modes: Sequence[str]
    dense_layers: Sequence[str]  # their folders in the repository


def read_pooling(repository: Repository) -> Pooling:
    """The mean, for a model that says nothing."""
    modules = repository.read_json("modules.json")

    def folders_of(kind: str) -> list[str]:
        return [module["path"] for module in modules if module["type"].endswith(f".{kind}")]

    config_name = "1_Pooling/config.json"
    if listed := folders_of("Pooling"):
        config_name = f"{listed[0]}/config.json"
        repository.require(config_name)  # a failed download must not pass for the mean
    config = repository.read_json(config_name)
    flagged = [mode for flag, mode in _FLAGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    modes = [named] if isinstance(named, str) else named
    for mode in modes:
        check_choice("pooling mode", mode, _MODES)

    dense_layers = folders_of("Dense")
    can_run = all(_is_plain_dense(repository, folder) for folder in dense_layers)
    return Pooling(modes, dense_layers if can_run else [])


def pooler(repository: Repository, pooling: Pooling) -> Layer:
    """A function from tokens × width to one row."""
    layers = [_dense_layer(repository, folder) for folder in pooling.dense_layers]

    def pool(states: np.ndarray) -> np.ndarray:
        vector = np.concatenate([_MODES[mode](states) for mode in pooling.modes])
        for layer in layers:
            vector = layer(vector)
        return vector[None]

    return pool


def _activation_of(repository: Repository, folder: str) -> Layer | None:
    config = repository.read_json(f"{folder}/config.json")
    class_name = config.get("activation_function", "Tanh").rpartition(".")[2]
    return None if config.get("use_residual") else _ACTIVATIONS.get(class_name)


def _is_plain_dense(repository: Repository, folder: str) -> bool:
    return bool(_activation_of(repository, folder) and repository.find(f"{folder}/model.safetensors"))


def _dense_layer(repository: Repository, folder: str) -> Layer:
    arrays = safetensors.numpy.load_file(repository.require(f"{folder}/model.safetensors"))
    activation = _activation_of(repository, folder) or _ACTIVATIONS["Identity"]
    return lambda x: activation(arrays["linear.weight"] @ x + arrays.get("linear.bias", 0))
