"""The item table: each item's text, beside a log that may not mention every item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import Column, Columns, Wanted, numbered
from probrec.data.tables import Table, load_table
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

_MOST_REPEATS = 100_000


def item_table(
    source: Any, item: Column | None, text: Columns, features: Columns = None, encoding: str | None = None
) -> Table:
    if isinstance(source, dict | pd.Series):
        source, item, text = pd.Series(source).rename_axis("item").reset_index(name="text"), None, None
    texts: Wanted = {"text": None} if text is None else numbered("text", text)
    table = load_table(source, {"item": item, **texts, **numbered("features", features)}, encoding)
    if len(table.names) == 1:
        raise InputError("Name the item table's column of text with text= (--text), by name or position.")
    return table


def read_titles(table: Table) -> tuple[pd.Series, list[str]]:
    """Text by item id, and notes on what was merged or left out. An item's distinct texts are joined."""
    blank = table.frame["item"].isna()
    items, codes = Vocabulary.encode(table.frame["item"][~blank], "item")
    columns = [cells[~blank].set_axis(codes).astype(object) for _, cells in table.group("text").items()]
    cells = pd.concat(columns or [pd.Series(dtype=object)]).fillna("").astype(str).str.strip()
    distinct = pd.DataFrame({"code": cells.index, "text": cells.array}).query("text != ''").drop_duplicates()
    titles = distinct.set_index("code")["text"]
    if titles.index.has_duplicates:
        titles = titles.groupby("code").agg(" ".join)
    counts = {
        "duplicate item rows merged": len(codes) - len(items),
        "item rows with no id left out": blank.sum(),
    }
    return titles.reindex(range(len(items)), fill_value="").set_axis(items.ids), tally(counts)


def commonest_titles(columns: pd.DataFrame, items: np.ndarray, n_items: int) -> pd.Series:
    """From a log, where an item's text may vary by row, or be a remark such as "damaged"."""
    titles = pd.Series("", range(n_items), str)
    for _, cells in columns.items():
        rows = pd.DataFrame({"item": items, "text": cells.astype(str).str.strip().array}).query("text != ''")
        best = rows.value_counts().reset_index().drop_duplicates("item").set_index("item")["text"]
        titles = titles + " " + best.reindex(titles.index, fill_value="")
    return titles.str.strip()


def bags_as_text(counts: Any, words: Sequence[str] | None) -> list[str]:
    """Each row of items × words as a text that holds each word so many times."""
    matrix = sp.csr_array(counts)
    names = np.array([f"w{n}" for n in range(matrix.shape[1])] if words is None else list(words), object)
    if len(names) != matrix.shape[1]:
        raise InputError(f"{len(names):,} words do not fit {matrix.shape[1]:,} columns of counts.")
    if not ((matrix.data % 1 == 0) & (matrix.data >= 0) & (matrix.data <= _MOST_REPEATS)).all():
        raise InputError(
            f"Word counts are whole numbers from 0 to {_MOST_REPEATS:,}. Give other features as encoder=."
        )
    rows = zip(
        *(np.split(x, matrix.indptr[1:-1]) for x in (matrix.indices, matrix.data.astype(int))), strict=True
    )
    return [" ".join(names[np.repeat(used, times)]) for used, times in rows]


def tally(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} {what}" for what, count in counts.items() if count]
