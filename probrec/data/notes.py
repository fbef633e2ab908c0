"""Notes: the short phrases by which a summary says what was merged, changed or left out."""

from collections.abc import Mapping, Sequence
from typing import SupportsInt

_MAX_NAMES_SHOWN = 8


def tally(counts: Mapping[str, SupportsInt]) -> list[str]:
    """A note such as "1,200 returns netted" for each count that is not zero."""
    return [f"{int(count):,} {what}" for what, count in counts.items() if count]


def name_some(names: Sequence[object]) -> str:
    """The first few names in quotes, and how many more there are."""
    shown = " ".join(map(repr, names[:_MAX_NAMES_SHOWN]))
    if len(names) <= _MAX_NAMES_SHOWN:
        return shown
    return f"{shown} and {len(names) - _MAX_NAMES_SHOWN:,} more"
