"""Any scorer as plain JSON values and named arrays, and back."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from probrec.models.neighbours.scorers import GraphScorer, NeighbourScorer, WalkScorer
from probrec.models.neural.scorers import PairScorer
from probrec.serving.host_scorers import ProductScorer, StackScorer, TableScorer
from probrec.serving.scorers import FactorScorer, RatingScorer
from probrec.serving.situations import Situations, SplitModel
from probrec.serving.storage import Arrays

_SCORERS: dict[str, Any] = {
    s.kind: s
    for s in (
        *(FactorScorer, RatingScorer, ProductScorer, StackScorer, TableScorer),
        *(NeighbourScorer, GraphScorer, WalkScorer, PairScorer, Situations, SplitModel),
    )
}
_CSR = ("data", "indices", "indptr")


def describe(value: Any, name: str, arrays: Arrays) -> Any:
    """Its arrays go into `arrays`, under names that begin with `name`."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if sp.issparse(value):
        arrays |= {f"{name}/{part}": getattr(value, part) for part in _CSR}
        return {"sparse": name, "shape": value.shape}
    if is_dataclass(value):
        parts = {f.name: describe(getattr(value, f.name), f"{name}/{f.name}", arrays) for f in fields(value)}
        return {"scorer": value.kind, "fields": parts}  # type: ignore[union-attr]
    if isinstance(value, list):
        return [describe(x, f"{name}/{at}", arrays) for at, x in enumerate(value)]
    return value


def rebuild(record: Any, arrays: Arrays) -> Any:
    if isinstance(record, list):
        return [rebuild(x, arrays) for x in record]
    if not isinstance(record, dict):
        return record
    if "array" in record:
        return arrays[record["array"]]
    if "sparse" in record:
        matrix = sp.csr_array(
            tuple(arrays[f"{record['sparse']}/{part}"] for part in _CSR), tuple(record["shape"])
        )
        matrix.check_format(full_check=True)
        return matrix
    return _SCORERS[record["scorer"]](**{name: rebuild(x, arrays) for name, x in record["fields"].items()})
