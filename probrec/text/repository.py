"""The files of a pretrained model, in a folder or on the Hugging Face hub."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from probrec.errors import InputError, optional

TOKENIZER = "tokenizer.json"
# Sentence Transformers' own models are known by their names without the owner.
_SHORT_NAME = re.compile("(all|multi-qa|paraphrase)-[^/]*$")


@dataclass(frozen=True)
class Repository:
    source: str  # a folder, or a name on the hub
    commit: str | None = None  # on the hub

    @classmethod
    def at_latest(cls, source: str) -> Self:
        """A model on the hub is pinned to its latest commit, so that all its files belong together."""
        repository = cls(source)
        if repository.is_folder:
            return repository
        snapshot = repository.require(TOKENIZER).parent  # The hub's cache names this folder after its commit.
        return cls(source, snapshot.name)

    @property
    def is_folder(self) -> bool:
        return Path(self.source).is_dir()

    def find(self, name: str) -> Path | None:
        """The file's local path, after a download if need be, or None if the model has no such file."""
        if not self.is_folder:
            return self._download(name)
        path = Path(self.source, name)
        return path if path.is_file() else None

    def require(self, name: str) -> Path:
        path = self.find(name)
        if path is not None:
            return path
        at_commit = f" at the commit {self.commit}" if self.commit else ""
        raise InputError(f"The encoder {self.source} has no {name}{at_commit}, or cannot be reached.")

    def read_json(self, name: str) -> Any:
        """The file's content, or an empty dict if the model has no such file."""
        path = self.find(name)
        if path is None:
            return {}
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"The encoder {self.source} has a damaged {name}: {error}.") from None

    def _download(self, name: str) -> Path | None:
        hub = optional("huggingface_hub", "bert")
        source = self.source
        if _SHORT_NAME.match(source):
            source = f"sentence-transformers/{source}"
        try:
            return Path(hub.hf_hub_download(source, name, revision=self.commit))
        except hub.errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InputError(
                f"The encoder {source} is no file or folder, and the hub did not give it: {error}"
            ) from None


def checksum(path: Path) -> str:
    """The file's SHA-256. A process reads each version of a file only once."""
    stat = path.stat()
    return _checksum(path, stat.st_size, stat.st_mtime_ns)


@cache
def _checksum(path: Path, size: int, modified: int) -> str:
    """The size and the time only tell the cache when to read the file again."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
