"""What a NumPyro model reads from `Interactions`, in a form that passes through `jit`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import numpy as np

from probrec.data.requests import ReadsSideData, Request
from probrec.data.side_data import HostValue, Links
from probrec.data.value_summary import ValueSummary
from probrec.errors import InputError, check_share
from probrec.sparse.counts import SparseCounts
from probrec.sparse.extra_rate import SparseRate
from probrec.sparse.pairs import Unused

if TYPE_CHECKING:
    from probrec.data.requests import SideValue

_STATIC = {"static": True}


class TextData(NamedTuple):
    """What a text model made of the items' text."""

    words: SparseCounts | None  # items × words
    vectors: jax.Array | None  # items × the encoder's width


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ModelData(ReadsSideData):
    """It holds only the side data that the model reads, which a first run of the model finds out."""

    counts: SparseCounts | None
    n_users: int = field(metadata=_STATIC)
    n_items: int = field(metadata=_STATIC)
    total: float = field(default=0.0, metadata=_STATIC)
    effective_items: float = field(default=1.0, metadata=_STATIC)
    n_pairs: float = field(default=0.0, metadata=_STATIC)
    value_summary: ValueSummary = field(default=ValueSummary(), metadata=_STATIC)
    batch_rows: jax.Array | np.ndarray | None = None
    text: TextData | None = None
    side: dict[Request, "SideValue"] = field(default_factory=dict)
    arrays: tuple[Request, ...] = field(default=(), metadata=_STATIC)  # all that there are, read or not
    source: Callable[[Request], "SideValue"] | None = field(default=None, metadata=_STATIC)
    has_new_users: bool = field(default=False, metadata=_STATIC)
    is_training: bool = field(default=False, metadata=_STATIC)  # in a step of a fit, and not for its scores

    @property
    def user_rows(self) -> jax.Array | np.ndarray:
        """Which users these are: all in order, or those of a minibatch."""
        if self.has_new_users:
            raise InputError(
                "A new user has no row in the model's own arrays. Give those to data.with_arrays, and read "
                "them from data.user_arrays."
            )
        return np.arange(self.n_users) if self.batch_rows is None else self.batch_rows

    @property
    def available_arrays(self) -> tuple[Request, ...]:
        return self.arrays

    def side_value(self, request: Request) -> "SideValue":
        if request not in self.side:
            if self.source is None:
                raise InputError(f"This model reads side data ({' '.join(request)}), and there is none here.")
            self.side[request] = self.source(request)
        return self.side[request]

    def closed(self) -> Self:
        """With the side data that has been read so far, and no more."""
        return replace(self, source=None, side=dict(self.side))

    def reading(self, requests: Iterable[Request]) -> Self:
        return replace(self, source=None, side={request: self.side_value(request) for request in requests})

    def resized(self, n_users: int) -> Self:
        """For other users, as many and as active on average."""
        share = n_users / self.n_users
        return replace(self, n_users=n_users, total=self.total * share, n_pairs=self.n_pairs * share)

    def with_dropout(self, rate: float) -> SparseCounts | None:
        """For an encoder: the counts with a random share left out in a step, and all of them for scores."""
        return noisy_counts(self.counts, rate) if self.is_training and self.counts else self.counts


def noisy_counts(counts: SparseCounts, rate: float) -> SparseCounts:
    import numpyro  # the hand-written engines do without it

    check_share("The rate of dropout", rate)
    return counts.with_dropout(rate, jax.random.bits(numpyro.prng_key(), dtype=np.uint32))


def to_device(request: Request, value: HostValue, ratings: ValueSummary | None) -> "SideValue":
    """`ratings` is None if the rows hold counts."""
    with jax.ensure_compile_time_eval():  # The first use may be under jit, and a tracer must not be kept.
        if isinstance(value, Links):
            return SparseRate.of(*value)
        if isinstance(value, list):
            levels = None if ratings is None else ratings.levels
            return [SparseCounts.from_scipy(period, levels) for period in value]
        if isinstance(value, np.ndarray):
            return jax.device_put(value)
        return Unused.of(value) if request.kind == "unused" else SparseCounts.searchable(value)
