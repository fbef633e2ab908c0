"""Dataclasses of arrays as plain JSON values and named arrays, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from probrec.errors import InputError
from probrec.serving.storage import Arrays, Json

_CSR_PARTS = ("data", "indices", "indptr")
_CLASSES: dict[str, type["Record"]] = {}  # by kind


class Record:
    """A frozen dataclass that a model file can hold.

    Its fields are arrays, sparse matrices, numbers, text, None, other records, and lists and dicts of those.
    A file names the class by its `kind`, which is the class's own name unless it sets one. Loading only
    looks that name up among the classes that the program has imported, so a file never makes code run.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            cls.kind = cls.__name__
        earlier = _CLASSES.get(cls.kind, cls)
        if earlier.__module__.startswith("probrec.") and earlier.__module__ != cls.__module__:
            raise TypeError(f"probrec has the kind {cls.kind!r} already. Give {cls.__name__} another.")
        _CLASSES[cls.kind] = cls


class UnknownKindError(InputError):
    """A file holds a record whose class the program has not imported."""


def describe(value: object, name: str, arrays: Arrays) -> Json:
    """The value as JSON. Its arrays are added to `arrays`, under names that begin with `name`."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return value
    if isinstance(value, Record):
        values = {part.name: getattr(value, part.name) for part in fields(value)}  # type: ignore[arg-type]
        return {"kind": value.kind, "fields": _describe_each(values, name, arrays)}
    if isinstance(value, Mapping):
        return {"mapping": _describe_each(value, name, arrays)}
    if isinstance(value, list | tuple):
        return [describe(element, f"{name}/{index}", arrays) for index, element in enumerate(value)]
    if sp.issparse(value):
        matrix = sp.csr_array(value)
        for part in _CSR_PARTS:
            arrays[f"{name}/{part}"] = getattr(matrix, part)
        return {"sparse": name, "shape": matrix.shape}
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"A model file cannot hold {name}, which is a {type(value).__name__}.")
    arrays[name] = array
    return {"array": name}


def rebuild(described: Json, arrays: Arrays) -> Any:
    """The inverse of `describe`. A tuple comes back as a list."""
    if isinstance(described, list):
        return [rebuild(element, arrays) for element in described]
    if not isinstance(described, dict):
        return described
    if "array" in described:
        return arrays[described["array"]]
    if "sparse" in described:
        parts = tuple(arrays[f"{described['sparse']}/{part}"] for part in _CSR_PARTS)
        matrix = sp.csr_array(parts, tuple(described["shape"]))
        matrix.check_format(full_check=True)
        return matrix
    if "mapping" in described:
        return _rebuild_each(described["mapping"], arrays)
    kind = described["kind"]
    if kind not in _CLASSES:
        raise UnknownKindError(
            f"This file holds a {kind}. Import the module that defines it, then load again."
        )
    return _CLASSES[kind](**_rebuild_each(described["fields"], arrays))


def _describe_each(values: Mapping[str, object], name: str, arrays: Arrays) -> Json:
    if not all(isinstance(key, str) for key in values):
        raise InputError(f"A model file cannot hold {name}, as its keys are not text.")
    return {key: describe(value, f"{name}/{key}", arrays) for key, value in values.items()}


def _rebuild_each(described: Json, arrays: Arrays) -> Json:
    return {key: rebuild(value, arrays) for key, value in described.items()}
