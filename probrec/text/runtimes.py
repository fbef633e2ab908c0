"""Running a pretrained transformer: in JAX from its checkpoint, or in ONNX Runtime from its export.

Neither can do without the other. Many models are published with no export, and JAX has only the
architectures that `bert.py` writes out.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from tqdm import tqdm

from probrec.errors import InputError, optional
from probrec.text.architecture import JAX_MODEL_TYPES, Architecture
from probrec.text.repository import TOKENIZER, Repository

MAX_TOKENS = 512
_TOKENS_PER_BATCH = 2048
# A text is padded to the next of these lengths. They are few, because each needs a compilation.
_PADDED_LENGTHS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, MAX_TOKENS)
_CHECKPOINT = "model.safetensors"
_ONNX_EXPORTS = ("onnx/model.onnx", "model.onnx")

# It takes token ids and a mask, each texts × tokens, and gives states, texts × tokens × width.
Transformer = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Batch(NamedTuple):
    rows: np.ndarray  # the texts' positions among all the texts
    ids: np.ndarray  # texts × tokens, with padding on both axes
    mask: np.ndarray


def choose_weights(repository: Repository) -> str:
    """The name of the checkpoint if JAX can run it, and else that of an ONNX export."""
    architecture = Architecture.read(repository)
    names = (_CHECKPOINT, *_ONNX_EXPORTS) if architecture.runs_in_jax else _ONNX_EXPORTS
    for name in names:
        if repository.find(name):
            return name
    message = f"The encoder {repository.source} has no {' or '.join(names)}, or cannot be reached."
    if not architecture.runs_in_jax:
        message += (
            f" From safetensors, only plain {', '.join(JAX_MODEL_TYPES)} models are read, "
            f"and its config.json describes another ({architecture.model_type!r})."
        )
    raise InputError(message)


def token_states(
    repository: Repository, weights: Path, texts: Sequence[str], max_tokens: int
) -> Iterator[dict[str, np.ndarray]]:
    """The last layer's states (tokens × width) by text, a batch at a time."""
    architecture = Architecture.read(repository)
    if architecture.max_tokens:
        max_tokens = min(max_tokens, architecture.max_tokens)
    token_ids = _tokenize(repository, texts, max_tokens)
    transformer = _in_jax(architecture, weights) if weights.name == _CHECKPOINT else _in_onnx(weights)

    with tqdm(total=len(texts), desc="encoding", unit="text", disable=None, leave=False) as progress:
        for batch in _batches(token_ids, max_tokens):
            padded_states = transformer(batch.ids, batch.mask)
            states = {}
            for position, row in enumerate(batch.rows):
                length = max(len(token_ids[row]), 1)  # pooling needs a state even for an empty text
                states[texts[row]] = padded_states[position, :length]
            yield states
            progress.update(len(batch.rows))


def _tokenize(repository: Repository, texts: Sequence[str], max_tokens: int) -> list[list[int]]:
    tokenizers = optional("tokenizers", "bert")
    tokenizer = tokenizers.Tokenizer.from_file(repository.require(TOKENIZER)).compile()
    encodings = tokenizer.encode_batch(texts, padding=None, truncation=tokenizers.Truncation(max_tokens))
    return [encoding.ids for encoding in encodings]


def _batches(token_ids: list[list[int]], max_tokens: int) -> Iterator[_Batch]:
    """Texts of like length go together, and all the batches of one length have one shape."""
    buckets = np.searchsorted(_PADDED_LENGTHS, [len(ids) for ids in token_ids])
    for bucket in np.unique(buckets):
        members = np.flatnonzero(buckets == bucket)
        length = min(_PADDED_LENGTHS[bucket], max_tokens)
        batch_size = min(_TOKENS_PER_BATCH // length, len(members))
        for start in range(0, len(members), batch_size):
            rows = members[start : start + batch_size]
            ids = np.zeros((batch_size, length), np.int64)
            mask = np.zeros_like(ids)
            for position, row in enumerate(rows):
                n_tokens = len(token_ids[row])
                ids[position, :n_tokens] = token_ids[row]
                mask[position, :n_tokens] = 1
            yield _Batch(rows, ids, mask)


def _in_jax(architecture: Architecture, checkpoint: Path) -> Transformer:
    from probrec.text.bert import Bert  # It imports JAX, which loading a model file must not.

    return Bert(architecture, safetensors.numpy.load_file(checkpoint))


def _in_onnx(export: Path) -> Transformer:
    onnxruntime = optional("onnxruntime", "bert")
    session = onnxruntime.InferenceSession(export, providers=["CPUExecutionProvider"])
    input_names = [node.name for node in session.get_inputs()]

    def run(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        outputs = session.run(None, {name: inputs[name] for name in input_names})
        return outputs[0]

    return run
