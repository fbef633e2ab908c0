"""Finding the wanted columns of a table, by name or by position."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from probrec.errors import InputError

Column = str | int
Columns = Column | Sequence[Column] | None
Wanted = Mapping[str, Column | None]  # role → the user's choice, or None for the role's usual name

ID_ROLES = ("user", "item")
REST = "rest"  # the role of all the columns that have no other
_USUAL_NAMES = {
    "user": {"user", "userid"},
    "item": {"item", "itemid"},
    "value": {"value", "rating"},
    "text": {"text", "title"},
}


class Either(str):
    """A column of this name, or else of its role's usual name."""


class Maybe(str):
    """A column of this name, if there is one."""


def plain(name: object) -> str:
    """A header as people mean it: letter case, spaces and underscores aside."""
    return re.sub(r"[\s_\-]+", "", str(name)).casefold()


def listed(columns: Columns) -> list[Column]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def numbered(option: str, columns: Columns) -> dict[str, Column]:
    """A role for each column of an option that takes several."""
    return {f"{option} {number}": column for number, column in enumerate(listed(columns))}


def locate(header: Sequence[object], wanted: Wanted) -> dict[str, int]:
    """The position of each role's column. Ids, and whatever the user named, must be there."""
    positions, names = {}, ", ".join(map(repr, header[:20]))
    for role, choice in wanted.items():
        found, option = matches(header, role, choice), role.split()[0]
        if len(found) > 1:
            raise InputError(f"More than one column could be the {option} column among {names}.")
        if found and role != REST:
            positions[role] = found[0]
        elif not isinstance(choice, Maybe | None) or role in ID_ROLES:
            close = get_close_matches(str(choice), list(map(str, header)), n=1)
            raise InputError(
                f"No column {role if choice is None else choice!r}; the columns are {names}. "
                + "".join(f"Did you mean {name!r}? " for name in close)
                + f"Choose one with {option}= (--{option}): by name or, with no header, by position from 0."
            )
    chosen = {at for role, at in positions.items() if wanted[role] is not None}
    for role in [role for role in positions if wanted[role] is None and role not in ID_ROLES]:
        if positions[role] in chosen:  # a context column may well be called Time
            del positions[role]
    single = [role for role in positions if role in (*ID_ROLES, "value", "time")]
    if len({positions[role] for role in single}) < len(single):
        raise InputError(f"One column cannot serve twice among {', '.join(single)}.")
    if REST in wanted:
        positions |= numbered(REST, [at for at in range(len(header)) if at not in positions.values()])  # type: ignore[arg-type]
    return positions


def names_ids(cells: Sequence[object], wanted: Wanted) -> bool:
    """Whether this row is the header."""
    choices = {role: wanted[role] for role in ID_ROLES if role in wanted}
    return all(
        not isinstance(choice, int) and matches(cells, role, choice) for role, choice in choices.items()
    )


def matches(header: Sequence[object], role: str, choice: Column | None) -> list[int]:
    name = role if choice is None else choice
    exact = [at for at, cell in enumerate(header) if cell == name]
    if exact:
        return exact
    if isinstance(name, int):
        return [name] if 0 <= name < len(header) else []
    spellings = _USUAL_NAMES.get(role, {role}) if choice is None else {plain(name)}
    found = [at for at, cell in enumerate(header) if plain(cell) in spellings]
    return matches(header, role, None) if isinstance(choice, Either) and not found else found
