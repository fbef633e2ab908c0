"""Item features and user attributes: the labels that each id carries."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import plain
from probrec.data.context import UNKNOWN, conditions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.sparse.csr import taken_rows

MAX_LABELS = 1000
_MAX_CODES = 25  # A column with more distinct numbers is a quantity, and is cut into bands.
_BANDS = 6
_FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True, UNKNOWN: False}
_LIST_SEPARATOR = r"\s*[|;,]\s*"


@dataclass(frozen=True, eq=False)
class Labels:
    """Which labels, such as "genre=drama", each owner has. The owners are items or users."""

    owners: Vocabulary
    names: pd.Index
    matrix: sp.csr_array  # owners × names, of ones
    table: pd.DataFrame | None = None  # the cells that the labels came from

    @classmethod
    def of(cls, table: pd.DataFrame, role: str) -> Self:
        """From cells of text, indexed by id. It keeps the commonest labels that two owners or more share."""
        owners, owner_index = Vocabulary.encode(table.index.to_series(), role)
        by_column = [_labels_of(str(name), cells.set_axis(owner_index)) for name, cells in table.items()]
        labels = pd.concat([pd.Series(dtype=str), *by_column])  # The empty one serves a table of no columns.
        pairs = labels.rename_axis("owner").reset_index(name="label").drop_duplicates()

        n_owners = pairs["label"].value_counts()
        shared = n_owners.index[n_owners > 1]
        names = shared[:MAX_LABELS].sort_values()

        pairs = pairs[pairs["label"].isin(names)]
        rows = pairs["owner"].to_numpy(int)
        columns = names.get_indexer(pairs["label"])
        ones = np.ones(len(pairs), np.float32)
        matrix = sp.csr_array((ones, (rows, columns)), shape=(len(owners), len(names)))
        return cls(owners, names, matrix, table)

    def check_shared(self) -> None:
        if self.names.empty:
            columns = [] if self.table is None else list(self.table)
            raise InputError(f"No two {self.owners.role}s share a value in the columns {columns}.")

    def rows(self, ids: pd.Index) -> sp.csr_array:
        """Ids × names. An id that is not among the owners has no labels."""
        return taken_rows(self.matrix, self.owners.match(ids))


def merged_tables(old: pd.DataFrame | None, new: pd.DataFrame | None) -> pd.DataFrame | None:
    """An id's new rows replace its old ones. The columns keep their old spelling."""
    if old is None:
        return new
    if new is None or new.equals(old):
        return old
    old_names = {plain(name): name for name in old}
    new = new.rename(columns=lambda name: old_names.get(plain(name), name))
    is_replaced = old.index.isin(new.index)
    return pd.concat([old[~is_replaced], new])


def _labels_of(name: str, cells: pd.Series) -> pd.Series:
    """One column's labels, indexed by owner. A cell holds a flag, a quantity, or a list of categories."""
    text = pd.Series(conditions(cells), cells.index).astype(str)
    if text.isin(list(_FLAGS)).all():
        flagged = text.index[text.map(_FLAGS)]
        return pd.Series(name, index=flagged, dtype=str)

    text = text[text != UNKNOWN]
    numbers = pd.to_numeric(text, errors="coerce")
    if np.isfinite(numbers).all() and numbers.nunique() > _MAX_CODES:
        categories = pd.qcut(numbers, _BANDS, duplicates="drop").astype(str)
    else:
        categories = text.str.split(_LIST_SEPARATOR, regex=True).explode().astype(str)
    return f"{name}=" + categories[categories != ""]
