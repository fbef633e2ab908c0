"""A BERT-type model as an encoder: its last layer, whole or pooled, cached for each text."""

import hashlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from probrec.errors import InputError
from probrec.files import FilePath
from probrec.text import encoding_cache, runtimes
from probrec.text.pooling import Pooling, pooler, read_pooling
from probrec.text.repository import Repository, checksum

_POOLED = 0  # in place of a number of tokens, it asks for the text's one pooled row


@dataclass(frozen=True)
class Pretrained:
    """All that decides a text's vector. A fit saves it, so that later items are encoded as the first were.

    The fields' names are keys in a model file, and their defaults are the meaning of a file that holds the
    source alone. So neither may change.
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
    def open(cls, source: FilePath) -> Self:
        """The model's latest version, with the settings of its own config files."""
        repository = Repository.at_latest(_resolved(source))
        weights = runtimes.choose_weights(repository)
        pooling = read_pooling(repository)
        sentence_config = repository.read_json("sentence_bert_config.json")
        max_tokens = (
            sentence_config.get("max_seq_length")
            or repository.read_json("tokenizer_config.json").get("model_max_length")
            or runtimes.MAX_TOKENS
        )
        return cls(
            source=repository.source,
            commit=repository.commit,
            checksum=checksum(repository.require(weights)) if repository.is_folder else None,
            weights=weights,
            pooling=pooling.modes,
            dense_layers=pooling.dense_layers,
            most_tokens=int(min(max_tokens, runtimes.MAX_TOKENS)),
            lower_case=bool(sentence_config.get("do_lower_case")),
        )

    def moved_to(self, source: FilePath) -> Self:
        """The same settings, for a copy of the model in another place."""
        source = _resolved(source)
        if source == self.source:
            return self
        return replace(self, source=source, commit=None, checksum=None, weights=None)

    @property
    def __name__(self) -> str:
        """A model's settings record an encoder by its name, as they do a function."""
        return self.source

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Texts × width."""
        return np.concatenate(self._encode(texts, _POOLED))

    def encode_tokens(self, texts: Sequence[str], length: int) -> list[np.ndarray]:
        """For each text, the states of its first `length` tokens (tokens × width)."""
        return self._encode(texts, length)

    def _encode(self, texts: Sequence[str], length: int) -> list[np.ndarray]:
        """Only the texts that the cache lacks go through the transformer."""
        repository = self._repository()
        weights = self._verified_weights(repository)
        texts = [self._normalised(text) for text in texts]
        keys = self._cache_keys(texts, weights, length)
        encoded = encoding_cache.read(keys.values())

        missing = [text for text, key in keys.items() if key not in encoded]
        if missing:
            pool = pooler(repository, Pooling(self.pooling, self.dense_layers))
            for batch in runtimes.token_states(repository, weights, missing, self.most_tokens):
                entries = {}
                for text, states in batch.items():
                    kept = pool(states) if length == _POOLED else states[:length]
                    entries[keys[text]] = np.array(kept, np.float32)
                encoding_cache.write(entries)
                encoded |= entries
        return [encoded[keys[text]] for text in texts]

    def _repository(self) -> Repository:
        if self.commit:
            return Repository(self.source, self.commit)
        return Repository.at_latest(self.source)

    def _verified_weights(self, repository: Repository) -> Path:
        weights = repository.require(self.weights or runtimes.choose_weights(repository))
        if self.checksum and checksum(weights) != self.checksum:
            raise InputError(
                f"{weights} has changed since the fit, so new items would not match the old ones. "
                "Fit again, or give a folder with the old model as encoder= (--encoder)."
            )
        return weights

    def _normalised(self, text: str) -> str:
        if self.lower_case:
            text = text.lower()
        return unicodedata.normalize("NFC", text)

    def _cache_keys(self, texts: Sequence[str], weights: Path, length: int) -> dict[str, bytes]:
        """For each distinct text, a hash of everything that its encoding depends on."""
        stat = weights.stat()
        settings = f"{self} {weights.resolve()} {stat.st_size} {stat.st_mtime_ns} {length} "
        return {text: hashlib.sha256((settings + text).encode()).digest() for text in texts}


def _resolved(source: FilePath) -> str:
    """A folder's absolute path, or a name on the hub as it is."""
    folder = Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else str(source)
