"""A posterior as plain arrays, so that it can be saved and used without its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np


@dataclass(frozen=True)
class Marginal:
    """One site's posterior. Its fields are arrays of one shape, with the chain as axis 0."""

    family: ClassVar[str]

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(vars(self).values())).shape

    def rows(self, rows: Any) -> Self:
        """Those users or items alone, in float64."""
        return type(self)(*(array[:, rows].astype(float) for array in vars(self).values()))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(np.take(array, rows, axis=1) for array in vars(self).values()))

    def padded(self, rows: int) -> Self:
        """A copy, with rows of zeros up to that number."""
        widths = [(0, 0), (0, rows - self.shape[1])] + [(0, 0)] * (len(self.shape) - 2)
        return type(self)(*(np.pad(array, widths) for array in vars(self).values()))

    def followed_by(self, *others: Self, axis: int = 1) -> Self:
        """With more rows or, on axis 0, more chains."""
        fields = zip(*(vars(part).values() for part in (self, *others)), strict=True)
        return type(self)(*(np.concatenate(arrays, axis) for arrays in fields))


@dataclass(frozen=True)
class Gamma(Marginal):
    family = "gamma"

    concentration: np.ndarray
    rate: np.ndarray

    @classmethod
    def matching(cls, mean: np.ndarray, variance: np.ndarray) -> "Gamma":
        mean = np.maximum(mean, 1e-15)
        rate = mean / np.maximum(variance, 1e-6 * mean**2)
        return cls(mean * rate, rate)

    @property
    def mean(self) -> np.ndarray:
        return self.concentration / self.rate

    @property
    def variance(self) -> np.ndarray:
        return self.mean / self.rate

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        """One draw from each chain named."""
        return rng.standard_gamma(self.concentration[chains], dtype=self.rate.dtype) / self.rate[chains]


@dataclass(frozen=True)
class Dirichlet(Marginal):
    family = "dirichlet"

    concentration: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    @property
    def variance(self) -> np.ndarray:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdims=True) + 1)

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        gammas = rng.standard_gamma(self.concentration[chains]) + 1e-300
        return gammas / gammas.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Normal(Marginal):
    family = "normal"

    mean: np.ndarray
    scale: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return self.scale**2

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        return rng.normal(self.mean[chains], self.scale[chains])


@dataclass(frozen=True)
class Point(Marginal):
    """A parameter that is optimised, such as a network's weights."""

    family = "point"

    mean: np.ndarray


@dataclass(frozen=True)
class Draws(Marginal):
    """From MCMC. Axis 0 runs through each chain's draws in turn."""

    family = "draws"

    mean: np.ndarray

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        return self.mean[chains]


@dataclass(frozen=True)
class Samples(Marginal):
    """Draws from a guide of no family above, on the last axis."""

    family = "samples"

    values: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(-1)

    @property
    def variance(self) -> np.ndarray:
        return self.values.var(-1)

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        return self.values[chains, ..., rng.integers(self.shape[-1], size=len(chains))]


Posterior = dict[str, Any]  # a Marginal for each site
FAMILIES: dict[str, type] = {f.family: f for f in (Gamma, Dirichlet, Normal, Point, Draws, Samples)}


@dataclass(frozen=True)
class Structure:
    """What a model's sites are for, since their names say nothing."""

    user_factors: str  # the Gamma sites that are, or stand for, the likelihood's arguments
    item_factors: str
    sides: dict[str, str]  # "user" or "item", for the sites with a row for each
    observed: str = "counts"  # the likelihood's site. Its parameter P is in the posterior as "SITE.P"
    likelihood: str = "poisson"

    @property
    def factor_sites(self) -> tuple[str, str]:
        return self.user_factors, self.item_factors


def means(posterior: Posterior) -> dict[str, np.ndarray]:
    return {site: q.mean for site, q in posterior.items()}


def join_chains(chains: Sequence[Posterior]) -> Posterior:
    first, *others = map(in_float32, chains)
    if not others:
        return first
    return {site: q.followed_by(*(chain[site] for chain in others), axis=0) for site, q in first.items()}


def in_float32(posterior: Posterior) -> Posterior:
    """As scorers and model files have it, also when 64-bit JAX has computed it."""
    return {
        site: type(q)(*(array.astype(np.float32, copy=False) for array in vars(q).values()))
        for site, q in posterior.items()
    }
