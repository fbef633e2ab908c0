"""A posterior as plain arrays, so that it can be saved and used without its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np


@dataclass(frozen=True)
class Gamma:
    """One site's posterior: chains × rows, and perhaps × factors."""

    family: ClassVar[str] = "gamma"

    concentration: np.ndarray
    rate: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.concentration / self.rate

    @property
    def variance(self) -> np.ndarray:
        return self.mean / self.rate

    @property
    def shape(self) -> tuple[int, ...]:
        return self.concentration.shape

    def rows(self, rows: np.ndarray) -> "Gamma":
        """Those users or items alone, in float64."""
        return Gamma(self.concentration[:, rows].astype(float), self.rate[:, rows].astype(float))

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        """One draw from each chain named."""
        return rng.standard_gamma(self.concentration[chains], dtype=self.rate.dtype) / self.rate[chains]


Posterior = dict[str, Gamma]
FAMILIES: dict[str, type] = {family.family: family for family in (Gamma,)}


def join_chains(chains: Sequence[Posterior]) -> Posterior:
    if len(chains) == 1:
        return chains[0]

    def join(parts: list[Gamma]) -> Gamma:
        return type(parts[0])(
            **{name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
        )

    return {site: join([chain[site] for chain in chains]) for site in chains[0]}
