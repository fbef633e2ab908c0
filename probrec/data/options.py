"""How a log was read, which a fit recalls for the rows that come later."""

from dataclasses import dataclass

from probrec.data.columns import Column


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read`, with the names of the columns that it found, and what it decided."""

    is_table: bool = False  # False for a matrix

    # The log's columns
    user: Column | None = None
    item: Column | None = None
    value: Column | None = None
    time: Column | None = None
    has_values: bool = False
    context: list[Column] | None = None
    text: list[Column] | None = None  # of the log itself

    # How its cells are read
    feedback: str = "counts"
    like_threshold: float | None = None  # only if it was given
    is_binary: bool = False
    returns: str | None = None
    missing: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    time_spelling: str | None = None

    # The tables of items and of users
    has_item_table: bool = False
    item_key: Column | None = None
    item_text: list[Column] | None = None
    features: list[Column] | None = None
    user_key: Column | None = None
    attributes: list[Column] | None = None
