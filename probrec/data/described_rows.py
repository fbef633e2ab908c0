"""Rows with what is known of their users and items: text, labels, and arrays of the user's own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Self

import pandas as pd
import scipy.sparse as sp

from probrec.data.arrays import ArrayLike, Arrays, link_array, side_array
from probrec.data.columns import Column, Columns
from probrec.data.io.joins import join_items, join_users
from probrec.data.io.side_tables import SideTables
from probrec.data.io.sources import ItemSource, TableSource
from probrec.data.io.titles import bags_as_text
from probrec.data.labels import Labels
from probrec.data.options import ReadOptions
from probrec.data.requests import Request
from probrec.data.rows import Matrix, Rows
from probrec.data.titles import merged_titles
from probrec.data.vocabulary import Id, as_index
from probrec.errors import InputError

if TYPE_CHECKING:
    from probrec.data.model_data import TextData


@dataclass(frozen=True, eq=False, repr=False)
class DescribedRows(Rows):
    _: KW_ONLY
    titles: pd.Series | None = None  # each item's text, by id
    text: "TextData | None" = None  # set by a text model's `prepare`
    features: Labels | None = None  # of the items
    attributes: Labels | None = None  # of the users
    arrays: Arrays = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    reading: ReadOptions = field(default_factory=ReadOptions)

    @property
    def side_tables(self) -> dict[str, pd.DataFrame]:
        """The cells of the items' features and the users' attributes."""
        tables = {}
        for side, labels in (("item", self.features), ("user", self.attributes)):
            if labels is not None and labels.table is not None:
                tables[side] = labels.table
        return tables

    def label_rows(self, side: str) -> sp.csr_array | None:
        """Items × features, or users × attributes."""
        labels = self.features if side == "item" else self.attributes
        owners = self.items if side == "item" else self.users
        if labels is None:
            return None
        labels.check_shared()
        return labels.rows(owners.ids)

    def with_items(
        self,
        table: ItemSource,
        *,
        text: Columns = None,
        features: Columns = None,
        item: Column | None = None,
        encoding: str | None = None,
    ) -> Self:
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
            titles=merged_titles(joined.items, titles),
            text=None,
            features=self.features if joined.features is None else joined.features,
            notes=(*self.notes, *joined.notes),
            reading=joined.reading,
        )

    def with_users(
        self,
        table: TableSource,
        *,
        attributes: Columns = None,
        user: Column | None = None,
        encoding: str | None = None,
    ) -> Self:
        """With each user's attributes, from a file or a frame: these columns, or else all but the id."""
        joined = join_users(
            self.users, self.reading, table, key=user, attributes=attributes, encoding=encoding
        )
        notes = (*self.notes, *joined.notes)
        return replace(self, attributes=joined.attributes, notes=notes, reading=joined.reading)

    def with_side_tables(self, tables: SideTables) -> Self:
        """With the tables' items and titles added, and with their labels in place of its own."""
        items = self.items if tables.items is None else self.items.extended(tables.items)
        return replace(
            self,
            items=items,
            titles=merged_titles(items, tables.titles, self.titles),
            features=self.features if tables.features is None else Labels.of(tables.features, "item"),
            attributes=self.attributes if tables.attributes is None else Labels.of(tables.attributes, "user"),
        )

    def with_words(
        self, counts: Matrix, *, words: Sequence[str] | None = None, items: Iterable[Id] | None = None
    ) -> Self:
        """With bags of words as the items' text: a matrix of counts with a row for each of `items`."""
        texts = bags_as_text(counts, words)
        ids = self.items.ids if items is None else as_index(items)
        if len(texts) != len(ids):
            raise InputError(f"{len(texts):,} bags of words do not fit {len(ids):,} items.")
        return self.with_items(pd.Series(texts, ids))

    def with_arrays(
        self,
        users: Mapping[str, ArrayLike] | None = None,
        items: Mapping[str, ArrayLike] | None = None,
        *,
        links: Mapping[str, pd.DataFrame] | None = None,
    ) -> Self:
        """With named arrays for a model of your own, which reads them from `user_arrays` and `item_arrays`.

        Args:
            users, items: Each is a Series, a frame or a mapping by id; an array or a sparse matrix with a row
                for each of `users.ids` or `items.ids`; or `Interactions`, for a sparse users × items.
            links: Each is a frame of a user, another user and perhaps a number, for a sparse users × users.
        """
        arrays = dict(self.arrays)
        for name, given in _named(users):
            arrays[Request("user", name)] = side_array(name, given, self.users, self.items)
        for name, given in _named(items):
            arrays[Request("item", name)] = side_array(name, given, self.items, self.users)
        for name, given in _named(links):
            arrays[Request("user", name)] = link_array(name, given, self.users)
        return replace(self, arrays=arrays)


def _named(arrays: Mapping[str, ArrayLike] | None) -> Iterable[tuple[str, ArrayLike]]:
    if arrays is None:
        return []
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise InputError('Give each array a name, as in with_arrays(items={"price": prices}).')
    return arrays.items()
