"""Each item's text: from a table of items, from the rows of a log, or from bags of words."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from probrec.data.io.tables import Table
from probrec.data.notes import tally
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

_MAX_WORD_COUNT = 100_000


def read_titles(table: Table) -> tuple[pd.Series, list[str]]:
    """Text by item id, and notes on what was merged or left out. An item's distinct texts are joined."""
    items, item_index = Vocabulary.encode(table.frame["item"], "item")
    columns = [cells.set_axis(item_index).astype(object) for _, cells in table.group("text").items()]
    cells = pd.concat(columns) if columns else pd.Series(dtype=object)
    cells = cells.fillna("").astype(str).str.strip()

    pairs = pd.DataFrame({"item": cells.index, "text": cells.array})
    titles = pairs.query("text != ''").drop_duplicates().set_index("item")["text"]
    if titles.index.has_duplicates:
        titles = titles.groupby("item").agg(" ".join)
    titles = titles.reindex(range(len(items)), fill_value="").set_axis(items.ids)

    notes = tally({"duplicate item rows merged": len(item_index) - len(items)})
    return titles, notes + table.notes


def commonest_titles(columns: pd.DataFrame, item_index: np.ndarray, items: Vocabulary) -> pd.Series:
    """Text by item id from a log, where it may vary by row, or be a remark such as "damaged"."""
    titles = pd.Series("", range(len(items)), str)
    for _, cells in columns.items():
        pairs = pd.DataFrame({"item": item_index, "text": cells.astype(str).str.strip().array})
        by_frequency = pairs.query("text != ''").value_counts().reset_index()
        commonest = by_frequency.drop_duplicates("item").set_index("item")["text"]
        titles = titles + " " + commonest.reindex(titles.index, fill_value="")
    return titles.str.strip().set_axis(items.ids)


def bags_as_text(counts: npt.ArrayLike | sp.sparray | sp.spmatrix, words: Sequence[str] | None) -> list[str]:
    """Each row of items × words as a text that holds each word so many times."""
    matrix = sp.csr_array(counts)
    n_words = matrix.shape[1]
    if words is None:
        words = [f"w{number}" for number in range(n_words)]
    names = np.array(list(words), object)
    if len(names) != n_words:
        raise InputError(f"{len(names):,} words do not fit {n_words:,} columns of counts.")
    is_count = (matrix.data % 1 == 0) & (matrix.data >= 0) & (matrix.data <= _MAX_WORD_COUNT)
    if not is_count.all():
        raise InputError(
            f"Word counts are whole numbers from 0 to {_MAX_WORD_COUNT:,}. Give other features as encoder=."
        )

    repeats = matrix.data.astype(int)
    texts = []
    for start, stop in pairwise(matrix.indptr):
        word_index = np.repeat(matrix.indices[start:stop], repeats[start:stop])
        texts.append(" ".join(names[word_index]))
    return texts
