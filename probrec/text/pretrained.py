"""A BERT-type model as an encoder: its last layer, whole or pooled, cached for each text."""

import hashlib
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from tqdm import tqdm

from probrec.errors import InputError, optional
from probrec.text import encoding_cache
from probrec.text.pooling import Pooling, pooler, read_pooling
from probrec.text.repository import TOKENIZER, Repository, checksum

if TYPE_CHECKING:
    from probrec.text import bert

MOST_TOKENS = 512
_TOKENS_A_BATCH = 2048
_LENGTHS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, MOST_TOKENS)  # few, so few compilations
_SAFETENSORS = "model.safetensors"
_ONNX_EXPORTS = ("onnx/model.onnx", "model.onnx")


@dataclass(frozen=True)
class Pretrained:
    """All that decides a text's vector. A fit saves it, so that later items are encoded as the first were.

    The defaults are the meaning of a model file that holds the source alone, and must not change.
    """

    source: str  # a folder, or a name on the Hugging Face hub
    commit: str | None = None  # on the hub
    checksum: str | None = None  # of the weights in a folder
    weights: str | None = None  # the file's name
    pooling: Sequence[str] = ("mean",)
    dense_layers: Sequence[str] = ()
    most_tokens: int = 256
    lower_case: bool = False

    @classmethod
    def open(cls, source: str | PathLike[str]) -> "Pretrained":
        """The model as it is now, with the settings of its own config files."""
        repository = Repository.at_latest(_located(source))
        weights = _choose_weights(repository)
        pooling = read_pooling(repository)
        sentence_config = repository.read_json("sentence_bert_config.json")
        most_tokens = sentence_config.get("max_seq_length")
        most_tokens = most_tokens or repository.read_json("tokenizer_config.json").get("model_max_length")
        return cls(
            source=repository.source,
            commit=repository.commit,
            checksum=checksum(repository.require(weights)) if repository.is_folder else None,
            weights=weights,
            pooling=pooling.modes,
            dense_layers=pooling.dense_layers,
            most_tokens=int(min(most_tokens or MOST_TOKENS, MOST_TOKENS)),
            lower_case=bool(sentence_config.get("do_lower_case")),
        )

    def moved_to(self, source: str | PathLike[str]) -> "Pretrained":
        """The same settings, for a copy of the model in another place."""
        if _located(source) == self.source:
            return self
        return replace(self, source=_located(source), commit=None, checksum=None, weights=None)

    @property
    def __name__(self) -> str:
        """What a model's settings record of it."""
        return self.source


def encode(model: Pretrained | str, texts: Sequence[str]) -> np.ndarray:
    """Texts × width."""
    return np.concatenate(_cached(model, texts, 0))


def encode_tokens(model: Pretrained | str, texts: Sequence[str], length: int) -> list[np.ndarray]:
    """For each text, its first tokens × width."""
    return _cached(model, texts, length)


def _located(source: str | PathLike[str]) -> str:
    folder = Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else str(source)


def _cached(model: Pretrained | str, texts: Sequence[str], length: int) -> list[np.ndarray]:
    """A `length` of 0 asks for one row, the pooled one."""
    model = Pretrained.open(model) if isinstance(model, str) else model
    repository = (
        Repository(model.source, model.commit) if model.commit else Repository.at_latest(model.source)
    )
    weights = repository.require(model.weights or _choose_weights(repository))
    if model.checksum and checksum(weights) != model.checksum:
        raise InputError(
            f"{weights} has changed since the fit, so new items would not match the old ones. "
            "Fit again, or give a folder with the old model as encoder= (--encoder)."
        )

    stat = weights.stat()
    identity = f"{model} {weights.resolve()} {stat.st_size} {stat.st_mtime_ns} {length} "
    texts = [unicodedata.normalize("NFC", text.lower() if model.lower_case else text) for text in texts]
    keys = {text: hashlib.sha256((identity + text).encode()).digest() for text in texts}
    found = encoding_cache.read(keys.values())
    if missing := [text for text, key in keys.items() if key not in found]:
        pool = pooler(repository, Pooling(model.pooling, model.dense_layers))
        for rows, states in _batches(repository, weights, model.most_tokens, missing):
            batch = {}
            for row, state in zip(rows, states, strict=True):
                batch[keys[missing[row]]] = np.array(state[:length] if length else pool(state), np.float32)
            encoding_cache.write(batch)
            found |= batch
    return [found[keys[text]] for text in texts]


def _batches(
    repository: Repository, weights: Path, most_tokens: int, texts: list[str]
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """(positions in `texts`, their tokens' states), with texts of like length together."""
    from probrec.text import bert

    config = repository.read_json("config.json")
    most_tokens = min(most_tokens, bert.count_positions(config) or most_tokens)
    tokenizers = optional("tokenizers", "bert")
    tokenizer = tokenizers.Tokenizer.from_file(repository.require(TOKENIZER)).compile()
    encodings = tokenizer.encode_batch(texts, padding=None, truncation=tokenizers.Truncation(most_tokens))
    groups = np.searchsorted(_LENGTHS, list(map(len, encodings)))
    if weights.name == _SAFETENSORS:
        transformer = bert.from_checkpoint(config, safetensors.numpy.load_file(weights))
    else:
        transformer = _from_onnx(weights)
    with tqdm(total=len(texts), desc="encoding", unit="text", disable=None, leave=False) as bar:
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            length = min(_LENGTHS[group], most_tokens)
            size = min(_TOKENS_A_BATCH // length, len(members))
            for rows in np.split(members, range(size, len(members), size)):
                ids, mask = np.zeros((2, size, length), np.int64)
                for at, row in enumerate(rows):
                    ids[at, : len(encodings[row])], mask[at, : len(encodings[row])] = encodings[row].ids, 1
                states = np.asarray(transformer(ids, mask))[: len(rows)]
                yield rows, [x[: max(len(encodings[row]), 1)] for x, row in zip(states, rows, strict=True)]
                bar.update(len(rows))


def _choose_weights(repository: Repository) -> str:
    """The checkpoint if JAX can run it, and else an ONNX export."""
    from probrec.text import bert

    config = repository.read_json("config.json")
    names = (_SAFETENSORS, *_ONNX_EXPORTS) if bert.can_run(config) else _ONNX_EXPORTS
    for name in names:
        if repository.find(name):
            return name
    message = f"The encoder {repository.source} has no {' or '.join(names)}, or cannot be reached."
    if not bert.can_run(config):
        message += (
            f" From safetensors, only plain {', '.join(bert.MODEL_TYPES)} models are read, "
            f"and its config.json describes another ({config.get('model_type')!r})."
        )
    raise InputError(message)


def _from_onnx(weights: Path) -> "bert.Transformer":
    session = optional("onnxruntime", "bert").InferenceSession(weights, providers=["CPUExecutionProvider"])

    def run(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return session.run(None, {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})[0]

    return run
