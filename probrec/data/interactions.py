"""Who used what: the one data type that models are fitted to and scored on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import entr

from probrec.data.catalogue import bags_as_text, item_table, read_titles, tally
from probrec.data.columns import REST, Column, Columns, listed, numbered
from probrec.data.context import checked, from_times, situations
from probrec.data.labels import Labels
from probrec.data.tables import load_table
from probrec.data.vocabulary import Vocabulary, as_index
from probrec.errors import InputError, check_choice

if TYPE_CHECKING:
    from probrec.sparse.counts import ModelData, SparseCounts, TextData

FEEDBACK = ("counts", "ratings")
LARGEST_VALUE = 1e12
_MOST_RATING_VALUES = 21
_LEAST_BULK, _FEWEST_TO_JUDGE, _SAMPLE = 50.0, 500, 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Rows of (user, item, value, time), in their original order.

    Rows may repeat a pair. `matrix` merges them: counts add up, and of ratings the last row stands or,
    with context, their mean.
    """

    users: Vocabulary
    items: Vocabulary
    user_index: np.ndarray
    item_index: np.ndarray
    values: np.ndarray
    times: pd.Series | None = None
    feedback: str = "counts"
    titles: pd.Series | None = None
    notes: tuple[str, ...] = field(default=())
    text: "TextData | None" = None  # set by a text model's `prepare`
    context: pd.DataFrame | None = None  # rows × dimensions
    features: Labels | None = None  # of the items
    attributes: Labels | None = None  # of the users
    reading: dict[str, Any] = field(default_factory=dict)  # the options of `read`, and "binary"

    def __post_init__(self) -> None:
        check_choice("feedback", self.feedback, FEEDBACK)
        if not 0 <= self.values.min(initial=0) <= self.values.max(initial=0) <= LARGEST_VALUE:
            row = ((self.values >= 0) & (self.values <= LARGEST_VALUE)).argmin()
            (user,), (item,) = self.users.ids[self.user_index[[row]]], self.items.ids[self.item_index[[row]]]
            raise InputError(
                f"User {user!r}, item {item!r} has the value {self.values[row]:g}. "
                f"Values must be numbers from 0 to {LARGEST_VALUE:g}: not negative, NaN or infinite."
            )

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        *,
        users: Iterable[Any] | None = None,
        items: Iterable[Any] | None = None,
        feedback: str = "counts",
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
        return cls(user_ids, item_ids, rows, columns, entries.data.astype(np.float32), feedback=feedback)

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def user_rows(self) -> np.ndarray:
        """As in `ModelData`, where it may be a minibatch."""
        return np.arange(self.n_users)

    def __len__(self) -> int:
        return len(self.values)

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
        """The indices of the items that have a value above 0."""
        return np.flatnonzero(self.matrix.sum(axis=0))

    @cached_property
    def matrix(self) -> sp.csr_array:
        """Users × items, one entry a pair. A count of zero is no entry; a rating of zero is one."""
        return self.merged()

    def merged(self) -> sp.csr_array:
        if self.feedback == "ratings" and self.context is not None:
            return self.without_context().matrix
        if self.feedback == "ratings":
            keep = ~pd.Index(self.pair_keys()).duplicated(keep="last")
        else:
            keep = self.values > 0
        pairs = self.user_index[keep], self.item_index[keep]
        return sp.csr_array((self.values[keep], pairs), shape=(self.n_users, self.n_items))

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
        return None if labels is None else labels.rows(ids)

    def pair_keys(self) -> np.ndarray:
        """One number for each row, equal where two rows name the same pair."""
        return self.user_index.astype(np.int64) * self.n_items + self.item_index

    def select(self, rows: np.ndarray) -> "Interactions":
        """The rows picked by a mask or by positions. Every id keeps its index."""
        return replace(
            self,
            user_index=self.user_index[rows],
            item_index=self.item_index[rows],
            values=self.values[rows],
            times=None if self.times is None else self.times.iloc[rows].reset_index(drop=True),
            context=None if self.context is None else self.context.iloc[rows].reset_index(drop=True),
            notes=(),
        )

    def without_context(self) -> "Interactions":
        """Each rating becomes the mean of its pair's."""
        if self.context is None:
            return self
        values = pd.Series(self.values)
        values = values.groupby(self.pair_keys()).transform("mean") if self.feedback == "ratings" else values
        return replace(self, values=values.to_numpy(np.float32), context=None)

    def with_context(self, parts: str | Sequence[str], time_format: str | None = None) -> "Interactions":
        """With more dimensions, from the times: "time:daytime", "time:weekend" and so on."""
        derived = pd.DataFrame(from_times(self.times, list(map(str, listed(parts))), time_format))
        return replace(
            self, context=checked(derived if self.context is None else self.context.assign(**derived))
        )

    def read_as(self, feedback: str) -> "Interactions":
        """As ratings, if either it or `feedback` says so."""
        return self if self.feedback in ("ratings", feedback) else replace(self, feedback=feedback)

    @property
    def looks_like_ratings(self) -> bool:
        """Unlike counts, ratings have few values, of which the lowest is not the commonest."""
        frequencies = np.unique(self.values[self.values > 0], return_counts=True)[1]
        return 1 < len(frequencies) <= _MOST_RATING_VALUES and bool(frequencies.argmax())

    @property
    def bulk_limit(self) -> float:
        """The most that a fit lets one pair's count be: ten times the 99th percentile, and at least 50.

        It is 1 for a table whose counts vary so much that they tell of pack sizes, and not of liking.
        """
        if self.feedback == "ratings" or not self.matrix.nnz:
            return np.inf
        counts = self.matrix.data[:: 1 + self.matrix.nnz // _SAMPLE]
        median, high = np.quantile(counts, [0.5, 0.99], method="lower").tolist()
        if self.reading and len(counts) >= _FEWEST_TO_JUDGE and high >= max(_LEAST_BULK, 10 * median):
            return 1.0
        return max(_LEAST_BULK, 10 * high)

    def describe_cap(self, limit: float) -> list[str]:
        what = "so that each pair counts once" if limit == 1 else f"as bulk orders, at {limit:,g}"
        return tally({f"counts capped for fitting, {what}": int(np.count_nonzero(self.matrix.data > limit))})

    def capped(self, limit: float) -> "Interactions":
        """With the rows of each pair scaled down, where they add up to more than `limit`."""
        if self.feedback == "ratings" or self.matrix.data.max(initial=0) <= limit:
            return self
        matrix = self.matrix
        totals = np.maximum(matrix[self.user_index, self.item_index], np.float32(limit))
        capped = replace(
            self, values=np.where(totals > limit, self.values / totals * np.float32(limit), self.values)
        )
        # The scaled rows would round as they add up.
        vars(capped)["matrix"] = sp.csr_array(
            (np.minimum(matrix.data, np.float32(limit)), matrix.indices, matrix.indptr), matrix.shape
        )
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
        keys = pd.DataFrame({"pair": used.pair_keys()})
        keys["situation"] = 0 if used.context is None else situations(used.context)[0]
        first = used.select(~keys.duplicated().to_numpy())
        return replace(
            first,
            values=np.ones(len(first), np.float32),
            feedback="counts",
            notes=self.notes,
            reading=self.reading | {"binary": True},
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
        table = item_table(table, item, text, features, encoding)
        titles, notes = read_titles(table)
        items = self.items.extended(titles.index)
        places = items.match(titles.index)
        if not (places < self.n_items).any():
            raise InputError(
                f"The item table has none of the log's items, such as {self.items.ids[:3].tolist()}. "
                f"Its ids begin {titles.index[:3].tolist()}."
            )
        counts = {
            "items only in the item table": len(items) - self.n_items,
            "items missing from the item table": len(items) - len(titles),
            "empty titles": (titles == "").sum() * (has_text := not table.group("text").empty),
        }
        labels = self.features
        if features is not None:
            rows = table.frame["item"].notna()
            labels = Labels.of(table.frame["item"][rows], table.group("features")[rows], "item")
            counts["item features"] = len(labels.names)
        titles = titles.set_axis(places).reindex(range(len(items)), fill_value="").set_axis(items.ids)
        if not has_text:
            titles = None if self.titles is None else self.titles.reindex(items.ids, fill_value="")
        notes = [*self.notes, *notes, *tally(counts)]
        return replace(self, items=items, titles=titles, text=None, features=labels, notes=tuple(notes))

    def with_users(
        self,
        table: Any,
        *,
        attributes: Columns = None,
        user: Column | None = None,
        encoding: str | None = None,
    ) -> "Interactions":
        """With each user's attributes, from a file or a frame: these columns, or else all but the id."""
        option, roles = (
            ("attributes", numbered("attributes", attributes)) if attributes else (REST, {REST: None})
        )
        found = load_table(table, {"user": user, **roles}, encoding)
        rows = found.frame["user"].notna()
        labels = Labels.of(found.frame["user"][rows], found.group(option).reindex(rows.index)[rows], "user")
        absent = np.count_nonzero(labels.owners.match(self.users.ids) < 0)
        if absent == self.n_users:
            raise InputError(
                f"The user table has none of the log's users, such as {self.users.ids[:3].tolist()}."
            )
        counts = {"user attributes": len(labels.names), "users missing from the user table": int(absent)}
        return replace(self, attributes=labels, notes=(*self.notes, *tally(counts)))

    def with_words(
        self, counts: Any, *, words: Sequence[str] | None = None, items: Iterable[Any] | None = None
    ) -> "Interactions":
        """With bags of words as the items' text: a matrix of counts with a row for each of `items`."""
        texts, ids = bags_as_text(counts, words), self.items.ids if items is None else as_index(items)
        if len(texts) != len(ids):
            raise InputError(f"{len(texts):,} bags of words do not fit {len(ids):,} items.")
        return self.with_items(pd.Series(texts, ids))

    def to_frame(self) -> pd.DataFrame:
        columns = {
            "user": self.users.ids[self.user_index],
            "item": self.items.ids[self.item_index],
            "value": self.values,
        }
        frame = pd.DataFrame(columns if self.times is None else {**columns, "time": self.times})
        return frame if self.context is None else frame.assign(**self.context)

    def summary(self) -> str:
        """What was read, merged and left out."""
        parts = [f"{len(self):,} rows", f"{self.n_users:,} users", f"{self.n_items:,} items"]
        zeros = 0 if self.feedback == "ratings" else np.count_nonzero(self.values == 0)
        if zeros:
            parts.append(f"{zeros:,} rows with a count of 0 ignored")
        if self.context is not None:
            parts.append(
                f"{len(situations(self.context)[1]):,} situations, {self.matrix.nnz:,} distinct pairs"
            )
        elif repeats := len(self) - zeros - self.matrix.nnz:
            how = "the last rating stands" if self.feedback == "ratings" else "counts added"
            parts.append(f"{repeats:,} repeated pairs merged ({how})")
        return ", ".join([*parts, *self.notes, *self.describe_cap(self.bulk_limit)])

    def __repr__(self) -> str:
        return f"Interactions({self.summary()})"


def check_interactions(data: object) -> None:
    if not isinstance(data, Interactions):
        raise InputError(f"Expected Interactions, not {type(data).__name__}. Make them with probrec.read().")
