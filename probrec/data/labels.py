"""Item features and user attributes: the labels that each id carries."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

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

    @classmethod
    def of(cls, ids: pd.Series, columns: pd.DataFrame, role: str) -> "Labels":
        """Of the labels that two owners or more share, the commonest."""
        owners, codes = Vocabulary.encode(ids, role)
        found = [_labels(str(name), cells.set_axis(codes)) for name, cells in columns.items()]
        pairs = pd.concat([pd.Series(dtype=str), *found]).rename("label").reset_index().drop_duplicates()
        sizes = pairs["label"].value_counts()
        names = sizes.index[sizes > 1][:MOST_LABELS].sort_values()
        if names.empty:
            raise InputError(f"No two {role}s share a value in the columns {list(columns)}.")
        pairs = pairs[pairs["label"].isin(names)]
        places = pairs["index"].to_numpy(int), names.get_indexer(pairs["label"])
        matrix = sp.csr_array((np.ones(len(pairs), np.float32), places), (len(owners), len(names)))
        return cls(owners, names, matrix)

    def rows(self, ids: pd.Index) -> sp.csr_array:
        """An id that is not among the owners has no labels."""
        blank = sp.csr_array((1, len(self.names)), dtype=np.float32)
        return sp.vstack([self.matrix, blank], format="csr")[self.owners.match(ids)]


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
