"""From a text's tokens to one vector, as a Sentence Transformers model's own modules prescribe."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from probrec.errors import check_choice
from probrec.text.repository import Repository

Layer = Callable[[np.ndarray], np.ndarray]

# Each mode reduces the states (tokens × width) to one vector.
_MODES: dict[str, Layer] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, 0, weights=np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
# Older configs have a flag for each mode. Several modes are joined in this order.
_MODE_FLAGS = {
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
    """The dense layers are left out unless all of them are plain."""
    modes = _read_modes(repository)
    dense_layers = _module_folders(repository, "Dense")
    if all(_is_plain_dense(repository, folder) for folder in dense_layers):
        return Pooling(modes, dense_layers)
    return Pooling(modes, [])


def pooler(repository: Repository, pooling: Pooling) -> Layer:
    """A function from tokens × width to one row."""
    layers = [_dense_layer(repository, folder) for folder in pooling.dense_layers]

    def pool(states: np.ndarray) -> np.ndarray:
        vector = np.concatenate([_MODES[mode](states) for mode in pooling.modes])
        for layer in layers:
            vector = layer(vector)
        return vector[None]

    return pool


def _module_folders(repository: Repository, class_name: str) -> list[str]:
    modules = repository.read_json("modules.json")
    return [module["path"] for module in modules if module["type"].endswith(f".{class_name}")]


def _read_modes(repository: Repository) -> list[str]:
    """A model that says nothing is pooled by the mean."""
    config_name = "1_Pooling/config.json"
    folders = _module_folders(repository, "Pooling")
    if folders:
        config_name = f"{folders[0]}/config.json"
        repository.require(config_name)  # A failed download must not pass for the mean.
    config = repository.read_json(config_name)

    flagged = [mode for flag, mode in _MODE_FLAGS.items() if config.get(flag)]
    modes = config.get("pooling_mode") or flagged or ["mean"]
    if isinstance(modes, str):
        modes = [modes]
    for mode in modes:
        check_choice("pooling mode", mode, _MODES)
    return modes


def _activation_of(repository: Repository, folder: str) -> Layer | None:
    """None for a dense layer that we cannot run."""
    config = repository.read_json(f"{folder}/config.json")
    if config.get("use_residual"):
        return None
    class_path = config.get("activation_function", "Tanh")
    return _ACTIVATIONS.get(class_path.split(".")[-1])


def _is_plain_dense(repository: Repository, folder: str) -> bool:
    if _activation_of(repository, folder) is None:
        return False
    return repository.find(f"{folder}/model.safetensors") is not None


def _dense_layer(repository: Repository, folder: str) -> Layer:
    arrays = safetensors.numpy.load_file(repository.require(f"{folder}/model.safetensors"))
    weight = arrays["linear.weight"]  # outputs × inputs
    bias = arrays.get("linear.bias", 0)
    activation = _activation_of(repository, folder) or _ACTIVATIONS["Identity"]
    return lambda vector: activation(weight @ vector + bias)
