"""Item features and user attributes: the labels that each id carries."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import plain
from probrec.data.context import UNKNOWN, conditions
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

MOST_LABELS = 1000
_MOST_CODES = 25  # a column with more distinct numbers is a quantity, and is cut into bands
_BANDS = 6
_FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True, UNKNOWN: False}


@dataclass(frozen=True, eq=False)
class Labels:
    owners: Vocabulary
    names: pd.Index
    matrix: sp.csr_array  # owners × names, of ones
    table: pd.DataFrame | None = None  # the cells that they came from

    @classmethod
    def of(cls, table: pd.DataFrame, role: str) -> "Labels":
        """From text by id. Of the labels that two owners or more share, the commonest."""
        owners, codes = Vocabulary.encode(table.index.to_series(), role)
        found = [_labels(str(name), cells.set_axis(codes)) for name, cells in table.items()]
        pairs = pd.concat([pd.Series(dtype=str), *found]).rename("label").reset_index().drop_duplicates()
        sizes = pairs["label"].value_counts()
        names = sizes.index[sizes > 1][:MOST_LABELS].sort_values()
        pairs = pairs[pairs["label"].isin(names)]
        places = pairs["index"].to_numpy(int), names.get_indexer(pairs["label"])
        matrix = sp.csr_array((np.ones(len(pairs), np.float32), places), (len(owners), len(names)))
        return cls(owners, names, matrix, table)

    def check_shared(self) -> None:
        if self.names.empty:
            columns = [] if self.table is None else list(self.table)
            raise InputError(f"No two {self.owners.role}s share a value in the columns {columns}.")

    def rows(self, ids: pd.Index) -> sp.csr_array:
        """An id that is not among the owners has no labels."""
        blank = sp.csr_array((1, len(self.names)), dtype=np.float32)
        return sp.vstack([self.matrix, blank], format="csr")[self.owners.match(ids)]


def merged_tables(old: pd.DataFrame | None, new: pd.DataFrame | None) -> pd.DataFrame | None:
    """An id's new rows replace its old ones."""
    if old is None or new is None:
        return old if new is None else new
    if new.equals(old):
        return old
    names = {plain(name): name for name in old}
    new = new.rename(columns=lambda name: names.get(plain(name), name))
    return pd.concat([old[~old.index.isin(new.index)], new])


def _labels(name: str, cells: pd.Series) -> pd.Series:
    text = pd.Series(conditions(cells), cells.index).astype(str)
    if text.isin(list(_FLAGS)).all():
        return pd.Series(name, text.index[text.map(_FLAGS)], str)
    text = text[text != UNKNOWN]
    numbers = pd.to_numeric(text, errors="coerce")
    if np.isfinite(numbers).all() and numbers.nunique() > _MOST_CODES:
        text = pd.qcut(numbers, _BANDS, duplicates="drop").astype(str)
    else:
        text = text.str.split(r"\s*[|;,]\s*", regex=True).explode().astype(str)
    return f"{name}=" + text[text != ""]
