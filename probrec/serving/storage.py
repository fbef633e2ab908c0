"""The model file: named arrays and one JSON record, in a safetensors container. Nothing in it is code."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from probrec.errors import InputError
from probrec.files import FilePath, replacing

FORMAT_VERSION = 2
_RECORD = "record"

Arrays = dict[str, np.ndarray]
Json: TypeAlias = Any  # as `json.loads` gives it: whoever reads a file checks its shape


class Contents(NamedTuple):
    record: Json
    arrays: Arrays
    version: int


def write(path: FilePath, record: Json, arrays: Arrays) -> int:
    """Write the file, and return its checksum."""
    text = json.dumps(record, default=np.generic.item).encode()
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    arrays[_RECORD] = np.frombuffer(text, np.uint8)
    checksum = _checksum(arrays)
    stamp = json.dumps({"version": FORMAT_VERSION, "crc32": checksum})
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save(arrays, {"probrec": stamp}))
    return checksum


def stated_checksum(path: FilePath) -> int | None:
    """The checksum tells one version of a file from another. None if there is no model file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads((file.metadata() or {})["probrec"])["crc32"]
    except (safetensors.SafetensorError, KeyError, OSError, TypeError, ValueError):
        return None


def read(path: FilePath) -> Contents:
    Path(path).open("rb").close()  # for the usual error if it is missing
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stamp = json.loads((file.metadata() or {})["probrec"])
            version = int(stamp["version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is truncated, damaged or not a probrec model file ({error}).") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}; this probrec reads up to {FORMAT_VERSION}. Upgrade it."
        )
    if stamp.get("crc32") != _checksum(arrays):
        raise InputError(f"{path} is damaged: its contents do not match their checksum.")
    record = json.loads(arrays.pop(_RECORD).tobytes())
    return Contents(record, arrays, version)


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name in sorted(arrays):
        as_bytes = arrays[name].reshape(-1).view(np.uint8)
        checksum = zlib.crc32(as_bytes.data, checksum)
    return checksum
