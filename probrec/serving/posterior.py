"""A posterior as plain arrays, so that it can be saved and used without its model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
import numpy.typing as npt

from probrec.serving.records import Record


@dataclass(frozen=True)
class Marginal(Record, ABC):
    """One site's posterior. Its fields are arrays of one shape, with the chain as axis 0."""

    if TYPE_CHECKING:  # some families have it as a field, which a real property here would block

        @property
        def mean(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def variance(self) -> np.ndarray: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        """One draw from each chain named."""

    @property
    def family(self) -> str:
        return self.kind

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        return vars(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.parameters.values())).shape

    def rows(self, rows: npt.ArrayLike) -> Self:
        """Those users or items alone, in float64."""
        return self.take(rows).astype(np.float64)

    def take(self, rows: npt.ArrayLike) -> Self:
        """Those users or items alone."""
        indices = np.asarray(rows, np.intp)
        return type(self)(*(array.take(indices, axis=1) for array in self.parameters.values()))

    def chains(self, chains: npt.ArrayLike) -> Self:
        """Those chains alone."""
        indices = np.asarray(chains, np.intp)
        return type(self)(*(array.take(indices, axis=0) for array in self.parameters.values()))

    def astype(self, dtype: npt.DTypeLike) -> Self:
        return type(self)(*(array.astype(dtype, copy=False) for array in self.parameters.values()))

    def padded(self, rows: int) -> Self:
        """A copy, with rows of zeros up to that number."""
        widths = [(0, 0)] * len(self.shape)
        widths[1] = (0, rows - self.shape[1])
        return type(self)(*(np.pad(array, widths) for array in self.parameters.values()))

    def followed_by(self, *others: Self, axis: int = 1) -> Self:
        """With more rows or, on axis 0, more chains."""
        parts = [self, *others]
        joined = [np.concatenate([part.parameters[name] for part in parts], axis) for name in self.parameters]
        return type(self)(*joined)


@dataclass(frozen=True)
class Gamma(Marginal):
    kind = "gamma"

    concentration: np.ndarray
    rate: np.ndarray

    @classmethod
    def matching(cls, mean: np.ndarray, variance: np.ndarray) -> "Gamma":
        """The Gamma with these two moments. With no variance, it is very narrow."""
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
        standard = rng.standard_gamma(self.concentration[chains], dtype=self.rate.dtype)
        return standard / self.rate[chains]


@dataclass(frozen=True)
class Dirichlet(Marginal):
    """Over the last axis."""

    kind = "dirichlet"

    concentration: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.concentration / self.concentration.sum(-1, keepdims=True)

    @property
    def variance(self) -> np.ndarray:
        total = self.concentration.sum(-1, keepdims=True)
        return self.mean * (1 - self.mean) / (total + 1)

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        gammas = rng.standard_gamma(self.concentration[chains]) + 1e-300
        return gammas / gammas.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Normal(Marginal):
    kind = "normal"

    mean: np.ndarray
    scale: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return self.scale**2

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        return rng.normal(self.mean[chains], self.scale[chains])


@dataclass(frozen=True)
class _OneValue(Marginal):
    mean: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return np.zeros_like(self.mean)

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        return self.mean[chains]


@dataclass(frozen=True)
class Point(_OneValue):
    """A parameter that is optimised, such as a network's weights."""

    kind = "point"


@dataclass(frozen=True)
class Draws(_OneValue):
    """From MCMC. Axis 0 runs through each chain's draws in turn."""

    kind = "draws"


@dataclass(frozen=True)
class Samples(Marginal):
    """Draws from a guide of no family above, on the last axis."""

    kind = "samples"

    values: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(-1)

    @property
    def variance(self) -> np.ndarray:
        return self.values.var(-1)

    def draw(self, rng: np.random.Generator, chains: np.ndarray) -> np.ndarray:
        picks = rng.integers(self.shape[-1], size=len(chains))
        return self.values[chains, ..., picks]


Posterior = dict[str, Marginal]  # by site
Family = TypeVar("Family", bound=Marginal)


@dataclass(frozen=True)
class Structure(Record):
    """What the sites of a factorization are for, since their names say nothing."""

    kind = "structure"

    user_factors: str  # the sites that are, or stand for, the likelihood's arguments
    item_factors: str
    sides: dict[str, str]  # "user" or "item", for the sites with a row for each
    observed: str = "counts"  # the likelihood's site. Its parameter P is in the posterior as "SITE.P"
    likelihood: str = "poisson"
    has_network: bool = False  # whether a network takes part in the prior
    is_observed_only: bool = False  # whether the likelihood is of the stored pairs alone
    n_periods: int | None = None  # if the likelihood is that of the last of so many periods
    extra_rate: str | None = None  # the name of the array behind it
    reads: list[list[str]] = field(default_factory=list)  # the model's requests for side data
    columns: dict[str, list[str]] = field(default_factory=dict)  # this and `span` are those of `Layout`
    span: list[float] | None = None

    @property
    def factor_sites(self) -> tuple[str, str]:
        return self.user_factors, self.item_factors


def marginal(posterior: Posterior, site: str, family: type[Family]) -> Family:
    """A site that must be of this family."""
    found = posterior[site]
    if not isinstance(found, family):
        raise TypeError(f"{site} is a {found.family}, and not a {family.kind}")
    return found


def means(posterior: Posterior) -> dict[str, np.ndarray]:
    return {site: q.mean for site, q in posterior.items()}


def join_chains(chains: Sequence[Posterior]) -> Posterior:
    first, *others = map(in_float32, chains)
    if not others:
        return first
    return {site: q.followed_by(*(chain[site] for chain in others), axis=0) for site, q in first.items()}


def in_float32(posterior: Posterior) -> Posterior:
    """Scorers and model files hold 32 bits, also when 64-bit JAX has computed the posterior."""
    return {site: q.astype(np.float32) for site, q in posterior.items()}
