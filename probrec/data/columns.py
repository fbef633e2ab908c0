"""Finding the wanted columns of a table, by name or by position."""

import re
from collections.abc import Mapping, Sequence

from probrec.errors import InputError

Column = str | int
Wanted = Mapping[str, Column | None]  # role → the user's choice, or None for the role's usual name

ID_ROLES = ("user", "item")
_USUAL_NAMES = {"user": {"user", "userid"}, "item": {"item", "itemid"}, "text": {"text", "title"}}


class Either(str):
    """A column of this name, or else of its role's usual name."""


def plain(name: object) -> str:
    """A header as people mean it: letter case, spaces and underscores aside."""
    return re.sub(r"[\s_\-]+", "", str(name)).casefold()


def locate(header: Sequence[object], wanted: Wanted) -> dict[str, int]:
    """The position of each role's column. Ids, and whatever the user named, must be there."""
    positions = {}
    for role, choice in wanted.items():
        found = matches(header, role, choice)
        names = ", ".join(map(repr, header[:20]))
        if len(found) > 1:
            raise InputError(f"More than one column could be the {role} column among {names}.")
        if found:
            positions[role] = found[0]
        elif choice is not None or role in ID_ROLES:
            raise InputError(
                f"No column {role if choice is None else choice!r}; the columns are {names}. "
                f"Choose one with {role}= (--{role}): by name or, with no header, by position from 0."
            )
    if len(set(positions.values())) < len(positions):
        raise InputError(f"One column cannot serve twice among {', '.join(positions)}.")
    return positions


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
