"""Who used what: the one data type that models are fitted to and scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import entr

from probrec.data import feedback
from probrec.data.columns import Column, Columns, listed
from probrec.data.context import situations
from probrec.data.feedback import FEEDBACK, LARGEST_VALUE, decide_feedback
from probrec.data.io import catalogue
from probrec.data.io.catalogue import SideTables
from probrec.data.io.joins import join_items, join_users
from probrec.data.labels import Labels
from probrec.data.log import Log
from probrec.data.notes import tally
from probrec.data.options import ReadOptions
from probrec.data.rows import Rows
from probrec.data.vocabulary import Vocabulary, as_index
from probrec.errors import InputError, check_choice, check_number

if TYPE_CHECKING:
    from probrec.sparse.counts import ModelData, SparseCounts, TextData


@dataclass(frozen=True, eq=False, repr=False)
class Interactions(Rows):
    """Rows of (user, item, value, time), in their original order, with returns netted.

    Rows may repeat a pair. `matrix` merges them: counts add up, and of ratings the latest stands or,
    with context, their mean.
    """

    _: KW_ONLY
    feedback: str = "counts"
    like_threshold: float | None = None  # of ratings: the lowest that is a liking
    titles: pd.Series | None = None
    notes: tuple[str, ...] = ()
    text: "TextData | None" = None  # set by a text model's `prepare`
    features: Labels | None = None  # of the items
    attributes: Labels | None = None  # of the users
    reading: ReadOptions = field(default_factory=ReadOptions)
    source: Log | None = None  # what these rows were made from, unless they are a part of it

    def __post_init__(self) -> None:
        check_choice("feedback", self.feedback, FEEDBACK)
        least = -LARGEST_VALUE if self.feedback == "ratings" else 0
        if not least <= self.values.min(initial=0) <= self.values.max(initial=0) <= LARGEST_VALUE:
            row = ((self.values >= least) & (self.values <= LARGEST_VALUE)).argmin()
            (user,), (item,) = self.users.ids[self.user_index[[row]]], self.items.ids[self.item_index[[row]]]
            raise InputError(
                f"User {user!r}, item {item!r} has the value {self.values[row]:g}. "
                f"Values must be numbers from {least:g} to {LARGEST_VALUE:g}, and not NaN or infinite."
            )
        if self.feedback == "counts":
            object.__setattr__(self, "like_threshold", None)
        elif self.like_threshold is None:
            object.__setattr__(self, "like_threshold", feedback.midpoint(self.values))

    @classmethod
    def from_log(
        cls, log: Log, reading: ReadOptions, known: tuple[Vocabulary, Vocabulary] | None = None
    ) -> "Interactions":
        """What a log comes to. Any `known` ids keep their indices, and its others follow them."""
        are_counts = reading.feedback == "counts"
        rows = log.netted() if are_counts else log
        is_use = log.values >= 0 if are_counts else np.ones(len(log), bool)
        users, items = log.users, log.items
        if known is not None or not is_use.all():
            users, items = users.used_by(log.user_index[is_use]), items.used_by(log.item_index[is_use])
        if known is not None:
            users, items = known[0].extended(users.ids), known[1].extended(items.ids)
        rows = rows.with_ids(users, items)
        data = cls(
            **{part.name: getattr(rows, part.name) for part in fields(Rows)},
            feedback=reading.feedback,
            like_threshold=reading.like_threshold,
            reading=reading,
            source=log,
        )
        return data.binary() if reading.is_binary else data

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        *,
        users: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        feedback: str | None = None,
    ) -> "Interactions":
        """From a users × items matrix. Without ids, rows and columns are numbered from 0."""
        entries = sp.coo_array(matrix)
        if entries.ndim != 2:
            raise InputError(f"Expected a users × items matrix, not the shape {entries.shape}.")
        user_ids = Vocabulary(range(entries.shape[0]) if users is None else users, "user")
        item_ids = Vocabulary(range(entries.shape[1]) if items is None else items, "item")
        if (len(user_ids), len(item_ids)) != entries.shape:
            raise InputError(
                f"{len(user_ids)} user ids and {len(item_ids)} item ids do not fit the shape {entries.shape}."
            )
        rows, columns = entries.row.astype(np.int32), entries.col.astype(np.int32)
        values = entries.data.astype(np.float32)
        feedback = feedback or decide_feedback("value", values)
        reading = ReadOptions(feedback=feedback)
        return cls(user_ids, item_ids, rows, columns, values, feedback=feedback, reading=reading)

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
    def side_tables(self) -> dict[str, pd.DataFrame]:
        """The cells of the items' features and the users' attributes."""
        labels = {"item": self.features, "user": self.attributes}
        return {side: x.table for side, x in labels.items() if x is not None and x.table is not None}

    @property
    def user_rows(self) -> np.ndarray:
        """As in `ModelData`, where it may be a minibatch."""
        return np.arange(self.n_users)

    @cached_property
    def total(self) -> float:
        return float(self.matrix.data.sum(dtype=np.float64))

    @property
    def item_users(self) -> np.ndarray:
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
        if self.feedback == "ratings" and self.context is not None:
            return self.without_context().matrix
        keep = self._is_latest() if self.feedback == "ratings" else self.values > 0
        pairs = self.user_index[keep], self.item_index[keep]
        return sp.csr_array((self.values[keep], pairs), shape=(self.n_users, self.n_items))

    def _is_latest(self) -> np.ndarray:
        """By row, whether it is the last of its pair in time."""
        keys = pd.Index(self.pair_keys())
        is_latest = ~keys.duplicated(keep=False)
        if not is_latest.all():
            rows = self.in_time_order(np.flatnonzero(~is_latest))
            is_latest[rows] = ~keys[rows].duplicated(keep="last")
        return is_latest

    @cached_property
    def counts(self) -> "SparseCounts":
        """The matrix on the device, for `obs=` in a NumPyro model."""
        import jax

        from probrec.sparse.counts import SparseCounts

        with jax.ensure_compile_time_eval():  # the first use may be under jit, whose tracers must not be kept
            return SparseCounts.from_scipy(self.matrix)

    def without_counts(self) -> "ModelData":
        """The same sizes with nothing observed, so that a model simulates its counts."""
        return self.for_model(None)

    def for_model(self, counts: "SparseCounts | None") -> "ModelData":
        from probrec.sparse.counts import ModelData

        return ModelData(counts, self.n_users, self.n_items, self.total, self.effective_items, text=self.text)

    def label_rows(self, side: str) -> sp.csr_array | None:
        """Items × features, or users × attributes."""
        labels, ids = (self.features, self.items.ids) if side == "item" else (self.attributes, self.users.ids)
        if labels is None:
            return None
        labels.check_shared()
        return labels.rows(ids)

    def select(self, rows: np.ndarray) -> Self:
        """The rows picked by a mask or by positions. Every id keeps its index."""
        return replace(super().select(rows), notes=(), source=None)

    def without_context(self) -> "Interactions":
        """Each rating becomes the mean of its pair's."""
        if self.context is None:
            return self
        data = replace(self, context=None, reading=replace(self.reading, context=None))
        if self.feedback == "counts":
            return replace(data, source=self.source and replace(self.source, context=None))
        means = pd.Series(self.values).groupby(self.pair_keys()).transform("mean")
        return replace(data, values=means.to_numpy(np.float32), source=None)

    def with_context(self, parts: str | Sequence[str], time_format: str | None = None) -> "Interactions":
        """With more dimensions, from the times: "time:daytime", "time:weekend" and so on."""
        names, data = list(map(str, listed(parts))), self.with_times_read(time_format)
        columns = list(dict.fromkeys([*listed(self.reading.context), *names]))
        return replace(
            data.with_parts_of_time(names),
            source=data.source and data.source.with_parts_of_time(names),
            reading=replace(data.reading, context=columns),
        )

    def with_times_read(self, time_format: str | None) -> Self:
        data = super().with_times_read(time_format)
        if data is self:
            return self
        source = self.source and self.source.with_times_read(time_format)
        return replace(data, source=source, reading=replace(self.reading, time_format=time_format))

    def as_ratings(self, like_threshold: float | None = None) -> "Interactions":
        """With its values taken for ratings, of which those from `like_threshold` up are likings."""
        if like_threshold is not None:
            check_number("like_threshold", like_threshold)
        if self.feedback == "ratings" and like_threshold in (None, self.like_threshold):
            return self
        reading = replace(self.reading, feedback="ratings", like_threshold=like_threshold, is_binary=False)
        has_returns = (
            self.feedback == "counts" and self.source is not None and self.source.values.min(initial=0) < 0
        )
        if has_returns and not self.reading.is_binary:  # they were low ratings
            rows = Interactions.from_log(self.log, reading, (self.users, self.items))
            return replace(
                rows,
                titles=catalogue.merged_titles(rows.items, self.titles),
                features=self.features,
                attributes=self.attributes,
            )
        source = None if self.reading.is_binary else self.source
        return replace(
            self, feedback="ratings", like_threshold=like_threshold, reading=reading, source=source
        )

    def rated_as(self, like_threshold: float | None) -> "Interactions":
        """Held-out rows, on the scale of training rows with this threshold. Those of counts have none."""
        if like_threshold is None:
            return self
        if not self.has_values:
            return self.binary()
        own = self.reading.like_threshold
        return self.as_ratings(like_threshold if own is None else own)

    def likings(self) -> "Interactions":
        """What a model of lists learns from: counts, or the ratings that are likings, as counts."""
        if self.like_threshold is None:
            return self
        data = self.without_context()
        strengths = feedback.liking_strengths(data.values, self.like_threshold)
        return replace(data, values=strengths, feedback="counts").select(data._is_latest() & (strengths > 0))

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
        changed = np.count_nonzero(feedback.capped(self.matrix.data, limit) != self.matrix.data)
        return tally({f"counts capped for fitting, {what}": int(changed)})

    def capped(self, limit: float) -> "Interactions":
        """With the rows of each pair scaled, where they add up to more than `limit`."""
        if self.feedback == "ratings":
            return self
        matrix, counts = self.matrix, feedback.capped(self.matrix.data, limit)
        if np.array_equal(counts, matrix.data):
            return self
        totals = np.maximum(matrix[self.user_index, self.item_index], np.finfo(np.float32).tiny)
        capped = replace(self, values=self.values / totals * feedback.capped(totals, limit))
        # The scaled rows would round as they add up.
        vars(capped)["matrix"] = sp.csr_array((counts, matrix.indices, matrix.indptr), matrix.shape)
        return capped

    def without_unused_items(self) -> "Interactions":
        used = self.used_items
        places = np.full(self.n_items, -1, np.int32)
        places[used] = range(len(used))
        kept = self.select(places[self.item_index] >= 0)
        items = Vocabulary(self.items.ids[used], "item")
        return replace(kept, items=items, item_index=places[kept.item_index], titles=None, text=None)

    def binary(self) -> "Interactions":
        """Each pair once (in each situation), at its first row, with a count of 1."""
        used = self if self.feedback == "ratings" else self.select(self.values > 0)
        keys = pd.Index(used.pair_keys())
        if used.context is not None:
            keys = pd.MultiIndex.from_arrays([keys, situations(used.context)[0]])
        first = used.select(~keys.duplicated())
        return replace(
            first,
            values=np.ones(len(first), np.float32),
            feedback="counts",
            notes=self.notes,
            reading=replace(self.reading, is_binary=True),
            source=self.log,
        )

    def with_items(
        self,
        table: Any,
        *,
        text: Columns = None,
        features: Columns = None,
        item: Column | None = None,
        encoding: str | None = None,
    ) -> "Interactions":
        """With each item's text and features, from a file, a frame, or a mapping from id to text.

        Items found only in the table join the others, with no rows.
        """
        joined = join_items(
            self.items, self.reading, table, key=item, text=text, features=features, encoding=encoding
        )
        titles = self.titles if joined.titles is None else joined.titles
        return replace(
            self,
            items=joined.items,
            titles=catalogue.merged_titles(joined.items, titles),
            text=None,
            features=self.features if joined.features is None else joined.features,
            notes=(*self.notes, *joined.notes),
            reading=joined.reading,
        )

    def with_users(
        self,
        table: Any,
        *,
        attributes: Columns = None,
        user: Column | None = None,
        encoding: str | None = None,
    ) -> "Interactions":
        """With each user's attributes, from a file or a frame: these columns, or else all but the id."""
        joined = join_users(
            self.users, self.reading, table, key=user, attributes=attributes, encoding=encoding
        )
        notes = (*self.notes, *joined.notes)
        return replace(self, attributes=joined.attributes, notes=notes, reading=joined.reading)

    def with_side_tables(self, tables: SideTables) -> "Interactions":
        """With their items and titles too, and with their labels in place of any that it has."""
        items = self.items if tables.items is None else self.items.extended(tables.items)
        return replace(
            self,
            items=items,
            titles=catalogue.merged_titles(items, tables.titles, self.titles),
            features=self.features if tables.features is None else Labels.of(tables.features, "item"),
            attributes=self.attributes if tables.attributes is None else Labels.of(tables.attributes, "user"),
        )

    def with_words(
        self, counts: Any, *, words: Sequence[str] | None = None, items: Iterable[Any] | None = None
    ) -> "Interactions":
        """With bags of words as the items' text: a matrix of counts with a row for each of `items`."""
        texts, ids = (
            catalogue.bags_as_text(counts, words),
            self.items.ids if items is None else as_index(items),
        )
        if len(texts) != len(ids):
            raise InputError(f"{len(texts):,} bags of words do not fit {len(ids):,} items.")
        return self.with_items(pd.Series(texts, ids))

    def summary(self, with_cap: bool = True) -> str:
        """What was read, decided, merged and left out, and what a fit would cap."""
        parts = [f"{len(self):,} rows", f"{self.n_users:,} users", f"{self.n_items:,} items"]
        zeros = 0 if self.feedback == "ratings" else np.count_nonzero(self.values == 0)
        if zeros:
            parts.append(f"{zeros:,} rows with a count of 0 ignored")
        if self.context is not None:
            parts.append(
                f"{len(situations(self.context)[1]):,} situations, {self.matrix.nnz:,} distinct pairs"
            )
        elif repeats := len(self) - zeros - self.matrix.nnz:
            how = "the latest rating stands" if self.feedback == "ratings" else "counts added"
            parts.append(f"{repeats:,} repeated pairs merged ({how})")
        if self.like_threshold is not None:
            low = np.count_nonzero(self.values < np.float32(self.like_threshold))
            parts.append(f"{low:,} ratings under {self.like_threshold:g} are no liking")
        return ", ".join([*parts, *self.notes, *(self.describe_cap(self.bulk_limit) if with_cap else [])])

    def __repr__(self) -> str:
        return f"Interactions({self.summary()})"


def check_interactions(data: object) -> None:
    if not isinstance(data, Interactions):
        raise InputError(f"Expected Interactions, not {type(data).__name__}. Make them with probrec.read().")
