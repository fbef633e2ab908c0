"""A posterior as plain arrays, so that it can be saved and used without its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np


class Marginal(Protocol):
    """One site's posterior. Axis 0 of every array is the chain."""

    family: ClassVar[str]

    @property
    def mean(self) -> np.ndarray: ...

    @property
    def variance(self) -> np.ndarray: ...


Posterior = dict[str, Marginal]


@dataclass(frozen=True)
class Gamma:
    family: ClassVar[str] = "gamma"

    concentration: np.ndarray
    rate: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.concentration / self.rate

    @property
    def variance(self) -> np.ndarray:
        return self.mean / self.rate


FAMILIES: dict[str, type] = {family.family: family for family in (Gamma,)}


def join_chains(chains: Sequence[Posterior]) -> Posterior:
    if len(chains) == 1:
        return chains[0]

    def join(parts: list[Marginal]) -> Marginal:
        return type(parts[0])(
            **{name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
        )

    return {site: join([chain[site] for chain in chains]) for site in chains[0]}
