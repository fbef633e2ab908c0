"""Each chain's progress in a folder, in files of the model format, so that a killed fit can go on."""

import hashlib
import math
import re
import time
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from probrec.api.saving import describe_posterior, rebuild_posterior
from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.files import FilePath
from probrec.inference.loop import Progress
from probrec.serving import storage
from probrec.sparse.processes import all_gather

_WORK_A_SAVE = 10  # so saving takes at most a tenth of the time


class Checkpoints:
    """Files are named by the data and the settings, so another fit never takes them for its own."""

    def __init__(self, folder: FilePath, identity: Any, *datasets: Interactions | None) -> None:
        digest = hashlib.sha256(re.sub(r" at 0x\w+", "", repr(identity)).encode())
        for matrix in (data.matrix for data in datasets if data is not None):
            own = getattr(matrix, "local", matrix)
            checksums = [
                zlib.crc32(np.ascontiguousarray(x).data) for x in (own.indptr, own.indices, own.data)
            ]
            digest.update(all_gather([*own.shape, *checksums]).tobytes())
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._stem, self._due, self._first_elbo = Path(folder, digest.hexdigest()[:20]), 0.0, 0.0

    def resume(self, chain: int, start: Progress, first_elbo: float) -> Progress:
        """The first ELBO tells apart what settings cannot: a function that was edited, or other text."""
        self._first_elbo = first_elbo
        if np.ptp(all_gather(int(self._path(chain).exists()))):
            raise InputError("The folder of checkpoints must be one that all the processes share.")
        if not self._path(chain).exists():
            return start
        record, arrays = storage.read(self._path(chain))
        leaves, tree = jax.tree.flatten(start.state)
        kept: Any = [arrays.get(f"state/{at}") for at in range(len(leaves))]
        is_same = math.isclose(record.pop("first_elbo"), first_elbo, rel_tol=1e-5)
        if not is_same or list(map(np.shape, kept)) != [np.shape(_plain(x)) for x in leaves]:
            return start
        leaves = [
            jax.random.wrap_key_data(new) if _is_key(old) else new
            for old, new in zip(leaves, kept, strict=True)
        ]
        best = record.pop("best")
        return Progress(
            jax.device_put(jax.tree.unflatten(tree, leaves)),
            best=best and rebuild_posterior(best, arrays),
            **record,
        )

    def keep(self, chain: int, progress: Progress) -> None:
        if jax.process_index() or ((start := time.monotonic()) < self._due and not progress.stopped_by):
            return
        arrays = {
            f"state/{at}": np.asarray(_plain(x)) for at, x in enumerate(jax.tree.leaves(progress.state))
        }
        record = {name: x for name, x in vars(progress).items() if name != "state"}
        record |= {
            "best": progress.best and describe_posterior(progress.best, arrays),
            "first_elbo": self._first_elbo,
        }
        storage.write(self._path(chain), record, arrays)
        self._due = start + _WORK_A_SAVE * (time.monotonic() - start)

    def _path(self, chain: int) -> Path:
        return self._stem.with_name(f"{self._stem.name}-{chain}.checkpoint")


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf
