"""The few numbers about the ratings that a model may build on."""

from typing import NamedTuple, Self

import numpy as np

_MAX_LEVELS = 256


class ValueSummary(NamedTuple):
    mean: float = 0.0
    spread: float = 1.0  # the standard deviation
    lowest: float = 0.0
    highest: float = 0.0
    levels: tuple[float, ...] = ()  # the distinct values in order, if there are few

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if not len(values):
            return cls()
        distinct = np.unique(values)
        return cls(
            mean=float(values.mean(dtype=float)),
            spread=float(values.std(dtype=float)) or 1.0,
            lowest=float(distinct[0]),
            highest=float(distinct[-1]),
            levels=tuple(distinct.tolist()) if len(distinct) <= _MAX_LEVELS else (),
        )
