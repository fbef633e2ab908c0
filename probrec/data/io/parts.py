"""`Part`: the wanted columns of one file, sheet or frame. Parts are joined into a `Table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from probrec.data import categoricals, ids
from probrec.data.columns import ID_ROLES, Column, Wanted
from probrec.data.feedback import feedback_of_name
from probrec.data.io.tables import Table, id_roles
from probrec.errors import InputError


@dataclass(frozen=True)
class Part:
    """Its fields mean what those of `Table` do."""

    frame: pd.DataFrame
    names: dict[str, Column] = field(default_factory=dict)
    unused: list[Column] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)
    has_header: bool = True

    @classmethod
    def of(cls, frame: pd.DataFrame, header: Sequence[Column], positions: Mapping[str, int]) -> "Part":
        """From the columns that were taken from these positions of a table with this header."""
        names = {role: header[position] for role, position in positions.items()}
        used = set(positions.values())
        unused = [name for position, name in enumerate(header) if position not in used and name != ""]
        return cls(frame, names, unused)

    @classmethod
    def empty(cls, wanted: Wanted) -> "Part":
        return cls(pd.DataFrame(columns=[role for role in ID_ROLES if role in wanted]))


def without_repeated_headers(
    frame: pd.DataFrame, header: Sequence[Column], positions: Mapping[str, int]
) -> pd.DataFrame:
    """Exports that were joined end to end repeat their header among the rows."""
    roles = id_roles(frame)
    if not all(frame[role].cat.categories.isin(header).any() for role in roles):
        return frame
    if len(roles) == 1:
        # One id alone may well be the name of another column, as an item called "price" is.
        (role,) = roles
        is_header = frame[role].isin([header[positions[role]]]).to_numpy()
    else:
        is_header = np.logical_and.reduce([frame[role].isin(header) for role in roles])
        _check_header_order(frame[is_header], header, positions)
    kept = frame[~is_header]
    return kept.assign(**{role: categoricals.in_order(kept[role]) for role in roles})


def _check_header_order(
    repeats: pd.DataFrame, header: Sequence[Column], positions: Mapping[str, int]
) -> None:
    for role, position in positions.items():
        cells = repeats[role]
        if cells.isin(header).all() and (cells != header[position]).any():
            raise InputError(
                "The header comes again with its columns in another order. Read the parts apart."
            )


def join_parts(parts: Mapping[str, Part]) -> Table:
    """One table of the rows of all the parts, which come under the names of their files."""
    # A file with no rows, such as that of a closed day, need not have the columns of the others.
    filled = {name: part for name, part in parts.items() if len(part.frame)}
    first = next(iter((filled or parts).values()))
    frame = first.frame
    if len(filled) > 1:
        _check_alike(filled)
        frames = [part.frame for part in filled.values()]
        frame = pd.DataFrame({role: _join_column(role, frames) for role in first.frame})
    return Table(
        frame.set_axis(pd.RangeIndex(1, len(frame) + 1)),
        first.names,
        unused=list(dict.fromkeys(name for part in parts.values() for name in part.unused)),
        notes=list(dict.fromkeys(note for part in parts.values() for note in part.notes)),
        losses=list(dict.fromkeys(note for part in parts.values() for note in part.losses)),
        has_header=all(part.has_header for part in parts.values()),
    )


def _check_alike(parts: Mapping[str, Part]) -> None:
    """The parts must have the same roles, and must not mix counts with ratings."""
    first_name, *other_names = parts
    first = parts[first_name]
    first_values = first.names.get("value")
    for name in other_names:
        unshared = set(parts[name].frame) ^ set(first.frame)
        if unshared:
            raise InputError(f"Only one of {first_name} and {name} has a {unshared.pop()} column.")
        values = parts[name].names.get("value")
        if {feedback_of_name(first_values), feedback_of_name(values)} == {"counts", "ratings"}:
            raise InputError(f"{first_name} has the column {first_values!r}, but {name} has {values!r}.")


def _join_column(role: str, frames: list[pd.DataFrame]) -> pd.Categorical | pd.Series:
    pieces = [frame[role] for frame in frames]
    if all(piece.dtype == "category" and piece.cat.categories.dtype == "str" for piece in pieces):
        return categoricals.joined([piece.array for piece in pieces])
    if role in ID_ROLES and not all(piece.dtype.kind == "i" for piece in pieces):
        # 7 in one file is "7" in another.
        return categoricals.joined([ids.as_text(piece) for piece in pieces])
    return pd.concat(pieces, ignore_index=True)
