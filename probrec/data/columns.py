"""Finding the wanted columns of a table, by name or by position.

A role is what a column is for, such as "user" or "time". An option that takes several columns has a
numbered role for each: "text 0", "text 1".
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeVar

from probrec.errors import InputError

Column = str | int
Columns = Column | Sequence[Column] | None

ID_ROLES = ("user", "item")
LOG_ROLES = (*ID_ROLES, "value", "time")
REST = "rest"  # the role of all the columns that have no other
NO_COLUMN = ""  # as a choice, it leaves a role empty, whatever the columns are called

# These patterns match `plain` names.
COUNT_NAMES = r"(order|item)?(quantity|qty)|count|(play|listen|click|view)(s|count)|units"
DATE_NAMES = r"(order|invoice|purchase|transaction)?date"
RATING_NAMES = r".*ratings?|stars?"
_OWN_VALUE_NAMES = "value|rating"  # as probrec writes that column

# The first of a role's patterns that fits any column decides.
_USUAL_NAMES = {
    "user": ("user(id)?", "(customer|member|client|visitor|account)id|uid"),
    "item": ("item(id)?", "(product|movie|book|song|track|artist|article|video|game)id|iid|isbn|asin"),
    "value": (_OWN_VALUE_NAMES, COUNT_NAMES, RATING_NAMES, "rate"),
    "time": ("time", "timestamp|datetime|ts|createdat|eventtime", DATE_NAMES),
    "text": ("text|title",),
}
_MAX_COLUMNS_SHOWN = 20


@dataclass(frozen=True)
class Recalled:
    """The column that the training rows had, or else one of its role's usual name."""

    column: Column | None
    is_required: bool = True


@dataclass(frozen=True)
class Key:
    """The id column of a table of items or users: named as in the log, as usual, or `id`."""

    column: Column | None
    has_option: bool = True  # whether the user has an option by which to name another column


class Maybe(str):
    """A column of this name, if there is one."""


Choice = Column | Recalled | Key | None  # None asks for the role's usual name
Wanted = Mapping[str, Choice]  # by role

_Choice = TypeVar("_Choice", bound=Choice)


def plain(name: object) -> str:
    """A header as people mean it: letter case, spaces, underscores and a type such as `:float` aside."""
    untyped = re.sub(r":(token|float)(_seq)?$", "", str(name).strip())
    return re.sub(r"[\s_\-]+", "", untyped).casefold()


def listed(columns: Column | Sequence[_Choice] | None) -> list[Column | _Choice]:
    """The columns of an option that takes none, one or several."""
    if columns is None:
        return []
    if isinstance(columns, str | int):
        return [columns]
    return list(columns)


def numbered(option: str, columns: Column | Sequence[_Choice] | None) -> dict[str, Column | _Choice]:
    """A role for each column of an option that takes several."""
    return {f"{option} {number}": column for number, column in enumerate(listed(columns))}


def option_of(role: str) -> str:
    """The role without any number."""
    return role.split()[0]


def column_of(choice: Choice) -> Column | None:
    return choice.column if isinstance(choice, Recalled | Key) else choice


def is_required(role: str, choice: Choice) -> bool:
    """The ids must be there, and so must whatever the user named."""
    if isinstance(choice, Recalled):
        return choice.is_required
    if choice in (None, NO_COLUMN):
        return role in ID_ROLES
    return not isinstance(choice, Maybe)


def is_header(cells: Sequence[object], wanted: Wanted) -> bool:
    """Whether this row names every id column that is required."""
    roles = [role for role in ID_ROLES if role in wanted and is_required(role, wanted[role])]
    return all(_find_by_name(cells, role, wanted[role]) for role in roles)


def is_usual_id_name(name: object) -> bool:
    patterns = _USUAL_NAMES["user"] + _USUAL_NAMES["item"]
    return any(re.fullmatch(pattern, plain(name)) for pattern in patterns)


def locate(header: Sequence[object], wanted: Wanted) -> dict[str, int]:
    """The position of each role's column. A role that is neither required nor there is left out."""
    positions = {}
    for role, choice in wanted.items():
        position = _find(header, role, choice)
        if position is not None:
            positions[role] = position
    positions = _without_clashing_guesses(positions, wanted)

    log_roles = [role for role in positions if role in LOG_ROLES]
    if len({positions[role] for role in log_roles}) < len(log_roles):
        raise InputError(f"One column cannot serve twice among {', '.join(log_roles)}.")
    if REST in wanted:
        others = [position for position in range(len(header)) if position not in positions.values()]
        positions |= {f"{REST} {number}": position for number, position in enumerate(others)}
    return positions


def _find(header: Sequence[object], role: str, choice: Choice) -> int | None:
    if role == REST:
        return None
    found = _find_by_name(header, role, choice) or _find_by_position(header, choice)
    if len(found) > 1:
        option = option_of(role)
        names = " and ".join(repr(header[position]) for position in found)
        raise InputError(
            f"More than one column could be the {option} column: {names}. "
            f"Choose one with {option}= (--{option})."
        )
    if found:
        return found[0]
    if is_required(role, choice):
        raise InputError(_describe_absence(header, role, choice))
    return None


def _without_clashing_guesses(positions: dict[str, int], wanted: Wanted) -> dict[str, int]:
    """A column that the user chose for one role is not taken by its usual name for another."""

    def is_chosen(role: str) -> bool:
        return role in ID_ROLES or isinstance(wanted[role], str) or is_required(role, wanted[role])

    taken = {position for role, position in positions.items() if is_chosen(role)}
    return {
        role: position for role, position in positions.items() if is_chosen(role) or position not in taken
    }


def _find_by_name(header: Sequence[object], role: str, choice: Choice) -> list[int]:
    """The exact name is tried first, then its plain spelling, and then the role's usual names."""
    column = column_of(choice)
    if column == NO_COLUMN:
        return []
    exact_name = role if column is None else column
    found = [position for position, name in enumerate(header) if name == exact_name]
    if found:
        return found

    patterns = []
    if isinstance(column, str):
        patterns.append(re.escape(plain(column)))
    if not isinstance(choice, str | int):
        patterns += _usual_names(role, choice)
    plain_names = [plain(name) for name in header]
    for pattern in patterns:
        found = [position for position, name in enumerate(plain_names) if re.fullmatch(pattern, name)]
        if found:
            return found
    return []


def _usual_names(role: str, choice: Recalled | Key | None) -> tuple[str, ...]:
    usual = _USUAL_NAMES.get(option_of(role), ())
    if isinstance(choice, Key):
        return *usual, "id"
    if isinstance(choice, Recalled) and choice.is_required and role == "value":
        return (_OWN_VALUE_NAMES,)  # another name may mean another scale
    return usual


def _find_by_position(header: Sequence[object], choice: Choice) -> list[int]:
    column = column_of(choice)
    if isinstance(column, int) and 0 <= column < len(header):
        return [column]
    return []


def _describe_absence(header: Sequence[object], role: str, choice: Choice) -> str:
    column = column_of(choice)
    name = role if column is None else column
    shown = ", ".join(map(repr, header[:_MAX_COLUMNS_SHOWN]))
    sentences = [f"No column {name!r}; the columns are {shown}."]

    close = get_close_matches(str(name), list(map(str, header)), n=1)
    if close:
        sentences.append(f"Did you mean {close[0]!r}?")

    if isinstance(choice, Key) and not choice.has_option:
        sentences.append("Rename one.")
    else:
        option = f"{role}_key" if isinstance(choice, Key) else option_of(role)
        flag = option.replace("_", "-")
        sentences.append(
            f"Choose one with {option}= (--{flag}): by name or, with no header, by position from 0."
        )
    return " ".join(sentences)
