"""`read`: a log, and any tables of items and users, as `Interactions`."""

from collections.abc import Mapping
from dataclasses import replace

import scipy.sparse as sp

from probrec.data.columns import Column, Columns, listed
from probrec.data.interactions import Interactions
from probrec.data.io.batches import read_batch
from probrec.data.io.charsets import mention_encoding
from probrec.data.io.side_tables import check_has_table
from probrec.data.io.sources import ItemSource, LogSource, TableSource
from probrec.data.options import ReadOptions
from probrec.errors import InputError


def read(
    source: LogSource,
    *,
    user: Column | None = None,
    item: Column | None = None,
    value: Column | None = None,
    time: Column | None = None,
    context: Columns = None,
    items: ItemSource | None = None,
    item_key: Column | None = None,
    text: Columns = None,
    features: Columns = None,
    users: TableSource | None = None,
    user_key: Column | None = None,
    attributes: Columns = None,
    feedback: str | None = None,
    like_threshold: float | None = None,
    returns: str | None = None,
    missing: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
) -> Interactions:
    """Read interactions from files, a pandas or polars frame, or a scipy matrix.

    Files are delimited text, Parquet, Feather, JSON Lines or workbooks: a path, a folder, a pattern, a zip
    archive, or a list.

    Args:
        user, item, value, time: Columns, by name or (with no header) by position from 0. Columns with
            usual names need no argument, and "" takes none. Without a value column each row counts 1.
        context: Columns that describe a row's situation, or parts of its time such as "time:weekend".
        items, item_key, text, features: A table of items, its column of ids, its columns of text, and its
            columns of labels such as genres. With no table, `text` names columns of the log.
        users, user_key, attributes: A table of users, its column of ids, and its columns of labels. By
            default, all the others.
        feedback: "counts" add up when a pair repeats; of "ratings" the latest stands. By default the
            column's name decides, or else its values do.
        like_threshold: The lowest rating that is a liking. By default, the midpoint of the scale.
        returns: Negative counts are returns. By default "net" them against the pair's earlier purchases;
            or "drop" them, or take them for an "error".
        missing: Rows with a blank or rounded id, or a blank or infinite value, are an "error", or "drop"
            them. By default those with a blank user are dropped, and the others are an error.
        encoding: Of text that is not UTF-8, UTF-16 or cp1252.
        decimal: The decimal mark, "." or ",", for values such as 1,250 that read two ways.
        time_format: A `strptime` pattern, for times whose spelling is ambiguous.
    """
    check_has_table("items", items, item_key=item_key, features=features)
    check_has_table("users", users, user_key=user_key, attributes=attributes)
    columns = {"user": user, "item": item, "value": value, "time": time}
    log_text = text if items is None else None
    reading = ReadOptions(
        context=listed(context) or None,
        text=listed(log_text) or None,
        like_threshold=like_threshold,
        returns=returns,
        missing=missing,
        decimal=decimal,
        time_format=time_format,
    )
    if sp.issparse(source):
        data = _read_matrix(source, columns, reading, feedback)
    else:
        data = read_batch(source, columns, reading, feedback, encoding).interactions()

    if items is not None:
        data = data.with_items(items, text=text, features=features, item=item_key, encoding=encoding)
    if users is not None:
        data = data.with_users(users, attributes=attributes, user=user_key, encoding=encoding)
    if encoding is not None and not mention_encoding(data.notes):
        data = replace(data, notes=(*data.notes, "encoding= is unused"))
    return data


def _read_matrix(
    matrix: sp.sparray | sp.spmatrix,
    columns: Mapping[str, Column | None],
    reading: ReadOptions,
    feedback: str | None,
) -> Interactions:
    for_tables_only = {
        **columns,
        "context": reading.context,
        "text": reading.text,
        "returns": reading.returns,
        "missing": reading.missing,
        "decimal": reading.decimal,
        "time_format": reading.time_format,
    }
    for option, given in for_tables_only.items():
        if given is not None:
            raise InputError(f"A matrix has no columns or cells to read, so it takes no {option}=.")
    data = Interactions.from_sparse(matrix, feedback=feedback)
    if reading.like_threshold is None:
        return data
    return data.as_ratings(reading.like_threshold)
