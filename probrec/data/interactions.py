"""Who used what: the one data type that models are fitted to and scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import entr

from probrec.data import feedback
from probrec.data.columns import listed
from probrec.data.context import situations
from probrec.data.described_rows import DescribedRows
from probrec.data.feedback import FEEDBACK, LARGEST_VALUE, decide_feedback
from probrec.data.log import Log
from probrec.data.notes import tally
from probrec.data.options import ReadOptions
from probrec.data.requests import ReadsSideData, Request
from probrec.data.rows import Matrix, rows_of_matrix
from probrec.data.side_data import ATTRIBUTES, FEATURES, Community, Layout, SideData
from probrec.data.titles import merged_titles
from probrec.data.value_summary import ValueSummary
from probrec.data.vocabulary import Id, Vocabulary
from probrec.errors import InputError, check_choice, check_number

if TYPE_CHECKING:
    from probrec.data.model_data import ModelData
    from probrec.data.requests import SideValue
    from probrec.sparse.counts import SparseCounts


@dataclass(frozen=True, eq=False, repr=False)
class Interactions(DescribedRows, ReadsSideData):
    """Rows of (user, item, value, time), in their original order, with returns netted.

    Rows may repeat a pair. `matrix` merges them: counts add up, and of ratings the latest stands or,
    with context, their mean.
    """

    _: KW_ONLY
    feedback: str = "counts"
    like_threshold: float | None = None  # of ratings: the lowest that is a liking
    layout: Layout = field(default_factory=Layout)  # that of a fit, for rows that come after it
    community: Community | None = None  # for new users: those of the fit
    source: Log | None = None  # what these rows were made from; None if they are only a part of that

    def __post_init__(self) -> None:
        check_choice("feedback", self.feedback, FEEDBACK)
        lowest = -LARGEST_VALUE if self.feedback == "ratings" else 0
        self.check_values(lowest, LARGEST_VALUE)
        if self.feedback == "counts":
            object.__setattr__(self, "like_threshold", None)
        elif self.like_threshold is None:
            object.__setattr__(self, "like_threshold", feedback.midpoint(self.values))

    @classmethod
    def from_log(
        cls, log: Log, reading: ReadOptions, known: tuple[Vocabulary, Vocabulary] | None = None
    ) -> "Interactions":
        """The log's rows, netted. Any `known` users and items keep their indices, and the others follow."""
        nets_returns = reading.feedback == "counts" and log.has_returns
        rows = log.netted() if nets_returns else log
        users = log.users
        items = log.items
        if nets_returns or known is not None:
            # An id that occurs in no row, or only in returns, is left out.
            uses = log.values >= 0 if nets_returns else slice(None)
            users = users.used_by(log.user_index[uses])
            items = items.used_by(log.item_index[uses])
        if known is not None:
            known_users, known_items = known
            users = known_users.extended(users.ids)
            items = known_items.extended(items.ids)
        data = cls(
            **rows.with_ids(users, items).row_fields(),
            feedback=reading.feedback,
            like_threshold=reading.like_threshold,
            reading=reading,
            source=log,
        )
        return data.binary() if reading.is_binary else data

    @classmethod
    def from_sparse(
        cls,
        matrix: Matrix,
        *,
        users: Iterable[Id] | None = None,
        items: Iterable[Id] | None = None,
        feedback: str | None = None,
    ) -> "Interactions":
        """From a users × items matrix. Without ids, rows and columns are numbered from 0."""
        rows = rows_of_matrix(matrix, users, items)
        feedback = feedback or decide_feedback("value", rows.values)
        return cls(**rows.row_fields(), feedback=feedback, reading=ReadOptions(feedback=feedback))

    @property
    def log(self) -> Log:
        return Log.of(self) if self.source is None else self.source

    @property
    def has_values(self) -> bool:
        """Whether a row says more than that its user had its item."""
        if self.reading.is_table:
            return self.reading.has_values and not self.reading.is_binary
        return self.feedback == "ratings" or bool((self.values != 1).any())

    @property
    def user_rows(self) -> np.ndarray:
        """The indices of all users. A model reads it here as in `ModelData`, where it may be a minibatch."""
        return np.arange(self.n_users)

    @cached_property
    def total(self) -> float:
        return float(self.matrix.data.sum(dtype=np.float64))

    @property
    def n_pairs(self) -> int:
        return self.matrix.nnz

    @cached_property
    def value_summary(self) -> ValueSummary:
        """The `mean`, `spread`, `lowest`, `highest` and `levels` of the pairs' values."""
        return ValueSummary.of(self.matrix.data)

    @property
    def rating_summary(self) -> ValueSummary | None:
        return self.value_summary if self.feedback == "ratings" else None

    @property
    def item_users(self) -> np.ndarray:
        """Each item's number of users."""
        return np.bincount(self.matrix.indices, minlength=self.n_items)

    @cached_property
    def effective_items(self) -> float:
        """How many equally popular items would be as varied as these: the perplexity of popularity."""
        shares = self.item_users / max(self.matrix.nnz, 1)
        return float(np.exp(entr(shares).sum()))

    @cached_property
    def used_items(self) -> np.ndarray:
        """The indices of the items that have a count above 0, or a rating."""
        return np.flatnonzero(self.item_users)

    @cached_property
    def matrix(self) -> sp.csr_array:
        """Users × items, one entry a pair. A count of zero is no entry; a rating of zero is one."""
        return self.merged()

    def merged(self) -> sp.csr_array:
        """The same as `matrix`, but built afresh and not kept."""
        if self.feedback == "ratings" and self.context is not None:
            return self.without_context().matrix
        keep = self.is_latest_of_pair() if self.feedback == "ratings" else self.values > 0
        pairs = self.user_index[keep], self.item_index[keep]
        return sp.csr_array((self.values[keep], pairs), shape=(self.n_users, self.n_items))

    @cached_property
    def counts(self) -> "SparseCounts":
        """The matrix on the device, for `obs=` in a NumPyro model."""
        import jax

        from probrec.sparse.counts import SparseCounts

        ratings = self.rating_summary
        with jax.ensure_compile_time_eval():  # The first use may be under jit, and a tracer must not be kept.
            return SparseCounts.from_scipy(self.matrix, None if ratings is None else ratings.levels)

    def with_dropout(self, rate: float) -> "SparseCounts":
        """For an encoder in an SVI loop of your own: the counts, with a random share left out."""
        from probrec.data.model_data import noisy_counts

        return noisy_counts(self.counts, rate)

    def without_counts(self) -> "ModelData":
        """The same sizes with nothing observed, so that a model simulates its counts."""
        return self.for_model(None)

    def for_model(self, counts: "SparseCounts | None") -> "ModelData":
        from probrec.data.model_data import ModelData

        return ModelData(
            counts,
            self.n_users,
            self.n_items,
            total=self.total,
            effective_items=self.effective_items,
            n_pairs=self.n_pairs,
            value_summary=self.rating_summary or ValueSummary(),
            text=self.text,
            arrays=self.available_arrays,
            source=self.side_value,
        )

    @cached_property
    def side_data(self) -> SideData:
        labels = {FEATURES: self.features, ATTRIBUTES: self.attributes}
        return SideData(
            rows=self,
            matrix=self.matrix,
            is_rated=self.feedback == "ratings",
            titles=self.titles,
            labels={request: found for request, found in labels.items() if found is not None},
            arrays=self.arrays,
            layout=self.layout,
            community=self.community,
        )

    @property
    def available_arrays(self) -> tuple[Request, ...]:
        return self.side_data.available_arrays

    def side_value(self, request: Request) -> "SideValue":
        from probrec.data.model_data import to_device

        if request not in self._on_device:
            self._on_device[request] = to_device(request, self.side_data.value(request), self.rating_summary)
        return self._on_device[request]

    @cached_property
    def _on_device(self) -> dict[Request, "SideValue"]:
        return {}

    def select(self, rows: np.ndarray) -> Self:
        """The rows picked by a mask or by positions. Every id keeps its index."""
        return replace(super().select(rows), notes=(), source=None)

    def without_context(self) -> "Interactions":
        """Each rating becomes the mean of its pair's."""
        if self.context is None:
            return self
        data = replace(self, context=None, reading=replace(self.reading, context=None))
        if self.feedback == "counts":
            source = None if self.source is None else replace(self.source, context=None)
            return replace(data, source=source)
        means = pd.Series(self.values).groupby(self.pair_keys()).transform("mean")
        return replace(data, values=means.to_numpy(np.float32), source=None)

    def with_context(self, parts: str | Sequence[str], time_format: str | None = None) -> "Interactions":
        """With more dimensions, from the times: "time:daytime", "time:weekend" and so on."""
        names = [str(part) for part in listed(parts)]
        data = self.with_times_read(time_format).with_parts_of_time(names)
        source = None if data.source is None else data.source.with_parts_of_time(names)
        columns = list(dict.fromkeys([*listed(self.reading.context), *names]))
        return replace(data, source=source, reading=replace(data.reading, context=columns))

    def with_times_read(self, time_format: str | None) -> Self:
        data = super().with_times_read(time_format)
        if data is self:
            return self
        source = None if self.source is None else self.source.with_times_read(time_format)
        return replace(data, source=source, reading=replace(self.reading, time_format=time_format))

    def as_ratings(self, like_threshold: float | None = None) -> "Interactions":
        """With its values taken for ratings, of which those from `like_threshold` up are likings."""
        if like_threshold is not None:
            check_number("like_threshold", like_threshold)
        if self.feedback == "ratings" and like_threshold in (None, self.like_threshold):
            return self
        reading = replace(self.reading, feedback="ratings", like_threshold=like_threshold, is_binary=False)
        source = None if self.reading.is_binary else self.source
        if self.feedback == "counts" and source is not None and source.has_returns:
            # What was netted as returns were low ratings, so the rows are taken from the log again.
            data = Interactions.from_log(source, reading, (self.users, self.items))
            titles = merged_titles(data.items, self.titles)
            labelled = replace(data, features=self.features, attributes=self.attributes)
            return replace(labelled, titles=titles, arrays=self.arrays)
        return replace(
            self, feedback="ratings", like_threshold=like_threshold, reading=reading, source=source
        )

    def rated_as(self, like_threshold: float | None) -> "Interactions":
        """These held-out rows, judged by the training rows' threshold, which is None for counts."""
        if like_threshold is None:
            return self
        if not self.has_values:
            return self.binary()
        own_threshold = self.reading.like_threshold
        return self.as_ratings(like_threshold if own_threshold is None else own_threshold)

    def likings(self) -> "Interactions":
        """What a model of lists learns from: counts, or the ratings that are likings, as counts."""
        if self.like_threshold is None:
            return self
        data = self.without_context()
        strengths = feedback.liking_strengths(data.values, self.like_threshold)
        is_liking = data.is_latest_of_pair() & (strengths > 0)
        return replace(data, values=strengths, feedback="counts").select(is_liking)

    @property
    def bulk_limit(self) -> float:
        """The most that a fit lets one pair's count be: ten times the 99th percentile, and at least 50.

        It falls to 1 for a table whose counts vary so much that they tell of pack sizes, and not of liking.
        """
        if self.feedback == "ratings" or not self.matrix.nnz:
            return np.inf
        return feedback.bulk_limit(self.matrix.data, may_be_packs=self.reading.is_table)

    def describe_cap(self, limit: float) -> list[str]:
        what = "so that each pair counts once" if limit == 1 else f"as bulk orders, at {limit:,g}"
        is_capped = feedback.capped(self.matrix.data, limit) != self.matrix.data
        return tally({f"counts capped for fitting, {what}": np.count_nonzero(is_capped)})

    def capped(self, limit: float) -> "Interactions":
        """With the rows of each pair scaled, where they add up to more than `limit`."""
        if self.feedback == "ratings":
            return self
        matrix = self.matrix
        counts = feedback.capped(matrix.data, limit)
        if np.array_equal(counts, matrix.data):
            return self
        pair_totals = np.maximum(matrix[self.user_index, self.item_index], np.finfo(np.float32).tiny)
        data = replace(self, values=self.values / pair_totals * feedback.capped(pair_totals, limit))
        # Adding up the scaled rows would round, so the cached property is given the exact counts.
        exact = sp.csr_array((counts, matrix.indices, matrix.indptr), matrix.shape)
        object.__setattr__(data, "matrix", exact)
        return data

    def without_unused_items(self) -> "Interactions":
        """With only the `used_items`, numbered anew, and with no text."""
        new_index = np.full(self.n_items, -1, np.int32)
        new_index[self.used_items] = np.arange(len(self.used_items))
        kept = self.select(new_index[self.item_index] >= 0)
        items = Vocabulary(self.items.ids[self.used_items], "item")
        return replace(kept, items=items, item_index=new_index[kept.item_index], titles=None, text=None)

    def binary(self) -> "Interactions":
        """Each pair once (in each situation), at its first row, with a count of 1."""
        used = self if self.feedback == "ratings" else self.select(self.values > 0)
        first = used.select(used.is_first_in_situation())
        return replace(
            first,
            values=np.ones(len(first), np.float32),
            feedback="counts",
            notes=self.notes,
            reading=replace(self.reading, is_binary=True),
            source=self.log,
        )

    def summary(self, with_cap: bool = True) -> str:
        """What was read, decided, merged and left out, and what a fit would cap."""
        parts = [f"{len(self):,} rows", f"{self.n_users:,} users", f"{self.n_items:,} items"]
        parts += self._describe_merging()
        if self.like_threshold is not None:
            n_low = np.count_nonzero(self.values < np.float32(self.like_threshold))
            parts.append(f"{n_low:,} ratings under {self.like_threshold:g} are no liking")
        parts += self.notes
        if with_cap:
            parts += self.describe_cap(self.bulk_limit)
        return ", ".join(parts)

    def _describe_merging(self) -> list[str]:
        """Notes on why `matrix` has fewer entries than there are rows."""
        n_zeros = 0 if self.feedback == "ratings" else np.count_nonzero(self.values == 0)
        notes = tally({"rows with a count of 0 ignored": n_zeros})
        if self.context is not None:
            n_situations = len(situations(self.context).conditions)
            return [*notes, f"{n_situations:,} situations, {self.matrix.nnz:,} distinct pairs"]
        how = "the latest rating stands" if self.feedback == "ratings" else "counts added"
        return notes + tally({f"repeated pairs merged ({how})": len(self) - n_zeros - self.matrix.nnz})

    def __repr__(self) -> str:
        return f"Interactions({self.summary()})"


def check_interactions(data: object) -> None:
    if not isinstance(data, Interactions):
        raise InputError(f"Expected Interactions, not {type(data).__name__}. Make them with probrec.read().")
