"""A BERT-type model as an encoder: its last layer, or the mean of that, cached for each text."""

import hashlib
import json
import re
import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from tqdm import tqdm

from probrec.errors import InputError, optional
from probrec.files import cache_folder
from probrec.text import bert

MOST_TOKENS = 256
_TOKENS_A_BATCH = 2048
_LENGTHS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, MOST_TOKENS)  # few shapes, so few compilations
_SENTENCE_MODELS = re.compile("(all|multi-qa|paraphrase)-[^/]*$")  # known by their short names
_WEIGHTS = ("model.safetensors", "onnx/model.onnx", "model.onnx")


def encode(source: str, texts: Sequence[str]) -> np.ndarray:
    """Texts × width. `source` is a folder, or a name on the Hugging Face hub."""
    return np.concatenate(_cached(source, texts, 0))


def encode_tokens(source: str, texts: Sequence[str], length: int) -> list[np.ndarray]:
    """For each text, its first tokens × width."""
    return _cached(source, texts, length)


def _cached(source: str, texts: Sequence[str], length: int) -> list[np.ndarray]:
    """A `length` of 0 asks for one row, the mean."""
    weights = _find(source, _WEIGHTS)
    identity = f"{weights.resolve()} {weights.stat().st_size} {weights.stat().st_mtime_ns} {length} "
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    keys = {text: hashlib.sha256((identity + text).encode()).digest() for text in texts}
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / "encodings.sqlite", timeout=60)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, rows INT, state BLOB)")

        def cached(text: str) -> Any:
            return cache.execute("SELECT rows, state FROM states WHERE key = ?", [keys[text]]).fetchone()

        if missing := [text for text in keys if not cached(text)]:
            for rows, states in _batches(source, weights, missing):
                states = [x[:length] if length else x.mean(0, keepdims=True) for x in states]
                with cache:
                    found = [
                        (keys[missing[row]], len(x), x.tobytes()) for row, x in zip(rows, states, strict=True)
                    ]
                    cache.executemany("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", found)
        return [np.frombuffer(raw, np.float32).reshape(rows, -1) for rows, raw in map(cached, texts)]


def _batches(source: str, weights: Path, texts: list[str]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """(positions in `texts`, their tokens' states), with texts of like length together."""
    tokenizers = optional("tokenizers", "bert")
    tokenizer = tokenizers.Tokenizer.from_file(_find(source, ["tokenizer.json"])).compile()
    encodings = tokenizer.encode_batch(texts, padding=None, truncation=tokenizers.Truncation(MOST_TOKENS))
    transformer, groups = _transformer(source, weights), np.searchsorted(_LENGTHS, list(map(len, encodings)))
    with tqdm(total=len(texts), desc="encoding", unit="text", disable=None, leave=False) as bar:
        for group in np.unique(groups):
            members, length = np.flatnonzero(groups == group), _LENGTHS[group]
            size = min(_TOKENS_A_BATCH // length, len(members))
            for rows in np.split(members, range(size, len(members), size)):
                ids, mask = np.zeros((2, size, length), np.int64)
                for at, row in enumerate(rows):
                    ids[at, : len(encodings[row])], mask[at, : len(encodings[row])] = encodings[row].ids, 1
                states = np.asarray(transformer(ids, mask))[: len(rows)]
                yield rows, [x[: max(len(encodings[row]), 1)] for x, row in zip(states, rows, strict=True)]
                bar.update(len(rows))


def _transformer(source: str, weights: Path) -> bert.Transformer:
    if weights.suffix == ".safetensors":
        config = json.loads(_find(source, ["config.json"]).read_bytes())
        return bert.from_checkpoint(config, safetensors.numpy.load_file(weights))
    session = optional("onnxruntime", "bert").InferenceSession(weights, providers=["CPUExecutionProvider"])

    def run(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return session.run(None, {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})[0]

    return run


def _find(source: str, names: Sequence[str]) -> Path:
    """The first of these files that the model has."""
    if Path(source).is_dir():
        found = (Path(source, name) for name in names if Path(source, name).is_file())
    else:
        found = (path for name in names if (path := _download(source, name)))
    if path := next(found, None):
        return path
    raise InputError(f"The encoder {source} has no {' or '.join(names)}, or cannot be reached.")


def _download(source: str, name: str) -> Path | None:
    hub = optional("huggingface_hub", "bert")
    source = f"sentence-transformers/{source}" if _SENTENCE_MODELS.match(source) else source
    try:
        return Path(hub.hf_hub_download(source, name))
    except hub.errors.EntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(
            f"The encoder {source} is no file or folder, and the hub did not give it: {error}"
        ) from None
