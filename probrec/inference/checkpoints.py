"""Each chain's progress in a folder, in files of the model format, so that a killed fit can go on."""

import hashlib
import math
import re
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

import jax
import numpy as np
import scipy.sparse as sp

from probrec.errors import InputError
from probrec.files import FilePath
from probrec.inference.engine import State
from probrec.serving import storage
from probrec.serving.posterior import Posterior
from probrec.serving.records import describe, rebuild
from probrec.sparse.processes import all_gather

_WORK_PER_SAVE = 10  # so saving takes at most a tenth of the time


@dataclass
class Progress(Generic[State]):
    """All that a chain needs to go on."""

    state: State
    trace: list[float] = field(default_factory=list)  # the objective before each step
    stopped_by: str | None = None
    best: Posterior | None = None  # by the validation score
    best_score: float = -math.inf
    best_step: int = 0


class Checkpointer:
    """Files are named by the data and the settings, so another fit never takes them for its own."""

    def __init__(self, folder: FilePath, settings: object, matrices: Iterable[sp.csr_array]) -> None:
        """With several processes, each gives its own rows of the matrices."""
        without_addresses = re.sub(r" at 0x\w+", "", repr(settings))
        digest = hashlib.sha256(without_addresses.encode())
        for matrix in matrices:
            parts = matrix.indptr, matrix.indices, matrix.data
            checksums = [zlib.crc32(np.ascontiguousarray(part).data) for part in parts]
            digest.update(all_gather([*matrix.shape, *checksums]).tobytes())
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._name = digest.hexdigest()[:20]
        self._next_save = 0.0
        self._first_objective = 0.0

    def restore(self, chain: int, start: Progress[State], first_objective: float) -> Progress[State]:
        """This chain's saved progress, or else `start`.

        The first objective tells apart what settings cannot: a function that was edited, or other text.
        """
        self._first_objective = first_objective
        path = self._path(chain)
        if np.ptp(all_gather(int(path.exists()))):
            raise InputError("The folder of checkpoints must be one that all the processes share.")
        if not path.exists():
            return start
        record, arrays, _ = storage.read(path)
        saved = rebuild(record, arrays)
        if not math.isclose(saved.pop("first_objective"), first_objective, rel_tol=1e-5):
            return start
        leaves, tree = jax.tree.flatten(start.state)
        saved_leaves = saved.pop("state")
        if [np.shape(leaf) for leaf in saved_leaves] != [np.shape(_as_numbers(leaf)) for leaf in leaves]:
            return start
        restored = [
            jax.random.wrap_key_data(saved_leaf) if _is_key(leaf) else saved_leaf
            for leaf, saved_leaf in zip(leaves, saved_leaves, strict=True)
        ]
        return Progress(jax.device_put(jax.tree.unflatten(tree, restored)), **saved)

    def save(self, chain: int, progress: Progress[State]) -> None:
        """A save is skipped if the last was too recent, unless the chain has stopped."""
        started = time.monotonic()
        is_due = started >= self._next_save or progress.stopped_by is not None
        if jax.process_index() != 0 or not is_due:
            return
        leaves = [np.asarray(_as_numbers(leaf)) for leaf in jax.tree.leaves(progress.state)]
        values = vars(progress) | {"state": leaves, "first_objective": self._first_objective}
        arrays: storage.Arrays = {}
        record = describe(values, "progress", arrays)
        storage.write(self._path(chain), record, arrays)
        self._next_save = started + _WORK_PER_SAVE * (time.monotonic() - started)

    def _path(self, chain: int) -> Path:
        return self._folder / f"{self._name}-{chain}.checkpoint"


def _is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_numbers(leaf: jax.Array) -> jax.Array:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
