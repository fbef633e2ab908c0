"""The item table: each item's text, beside a log that may not mention every item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.columns import Column
from probrec.data.tables import load_table
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError

TextColumns = Column | Sequence[Column] | None
_MOST_REPEATS = 100_000


def read_titles(
    source: Any, item: Column | None, text: TextColumns, encoding: str | None = None
) -> tuple[pd.Series, list[str]]:
    """Text by item id, and notes on what was merged or left out. An item's distinct texts are joined."""
    if isinstance(source, dict | pd.Series):
        source, item, text = pd.Series(source).rename_axis("item").reset_index(name="text"), None, None
    columns = [text] if text is None or isinstance(text, str | int) else list(text)
    tables = [load_table(source, {"item": item, "text": column}, encoding).frame for column in columns]
    if not tables or "text" not in tables[0]:
        raise InputError("Name the item table's column of text with text= (--text), by name or position.")
    rows = pd.concat(tables)
    blank = rows["item"].isna()
    items, codes = Vocabulary.encode(rows["item"][~blank], "item")
    cells = rows["text"][~blank].astype(object).fillna("").astype(str).str.strip()
    distinct = pd.DataFrame({"code": codes, "text": cells.to_numpy()}).query("text != ''").drop_duplicates()
    titles = distinct.set_index("code")["text"]
    if titles.index.has_duplicates:
        titles = titles.groupby("code").agg(" ".join)
    counts = {
        "duplicate item rows merged": rows.index[~blank].nunique() - len(items),
        "item rows with no id left out": rows.index[blank].nunique(),
    }
    return titles.reindex(range(len(items)), fill_value="").set_axis(items.ids), tally(counts)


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
