"""Finding the wanted columns of a table, by name or by position."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from probrec.errors import InputError

Column = str | int
Columns = Column | Sequence[Column] | None

ID_ROLES = ("user", "item")
REST = "rest"  # the role of all the columns that have no other
NO_COLUMN = ""  # as a choice: leave this role empty, whatever the columns are called
COUNT_NAMES = r"(order|item)?(quantity|qty)|count|(play|listen|click|view)(s|count)|units"
DATE_NAMES = r"(order|invoice|purchase|transaction)?date"
RATING_NAMES = r".*ratings?|stars?"

# For each role, patterns of `plain` names. The first that fits any column decides.
_USUAL_NAMES = {
    "user": ("user(id)?", "(customer|member|client|visitor|account)id|uid"),
    "item": ("item(id)?", "(product|movie|book|song|track|artist|article|video|game)id|iid|isbn|asin"),
    "value": ("value|rating", COUNT_NAMES, RATING_NAMES, "rate"),
    "time": (
        "time",
        "timestamp|datetime|ts|createdat|eventtime",
        DATE_NAMES,
    ),
    "text": ("text|title",),
}


@dataclass(frozen=True)
class Recalled:
    """The column that the training rows had, or else one of its role's usual name."""

    column: Column | None
    is_required: bool = True


@dataclass(frozen=True)
class Key:
    """The id column of a table of items or users: named as in the log, as usual, or `id`."""

    column: Column | None
    has_option: bool = True  # by which to name another


class Maybe(str):
    """A column of this name, if there is one."""


Choice = Column | Recalled | Key | None  # None asks for the role's usual name
Wanted = Mapping[str, Choice]


def plain(name: object) -> str:
    """A header as people mean it: letter case, spaces, underscores and a type such as `:float` aside."""
    untyped = re.sub(r":(token|float)(_seq)?$", "", str(name).strip())
    return re.sub(r"[\s_\-]+", "", untyped).casefold()


def listed(columns: Columns) -> list[Column]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def numbered(option: str, columns: Columns) -> dict[str, Column]:
    """A role for each column of an option that takes several."""
    return {f"{option} {number}": column for number, column in enumerate(listed(columns))}


def column_of(choice: Choice) -> Column | None:
    return choice.column if isinstance(choice, Recalled | Key) else choice


def is_required(role: str, choice: Choice) -> bool:
    if isinstance(choice, Recalled):
        return choice.is_required
    if choice is None:
        return role in ID_ROLES
    return not isinstance(choice, Maybe) and choice != NO_COLUMN


def locate(header: Sequence[object], wanted: Wanted) -> dict[str, int]:
    """The position of each role's column. Ids, and whatever the user named, must be there."""
    positions = {}
    for role, choice in wanted.items():
        found = [] if role == REST else _by_name(header, role, choice) or _by_position(header, choice)
        if len(found) > 1:
            option = role.split()[0]
            names = " and ".join(repr(header[at]) for at in found)
            raise InputError(
                f"More than one column could be the {option} column: {names}. "
                f"Choose one with {option}= (--{option})."
            )
        if found:
            positions[role] = found[0]
        elif is_required(role, choice):
            raise InputError(_describe_absence(header, role, choice))

    # A column that the user chose for one role is not taken by its name for another.
    is_named = {role: isinstance(choice, str) or is_required(role, choice) for role, choice in wanted.items()}
    guessed = [role for role in positions if role not in ID_ROLES and not is_named[role]]
    chosen = {at for role, at in positions.items() if role not in guessed}
    positions = {role: at for role, at in positions.items() if role not in guessed or at not in chosen}
    single = [role for role in positions if role in (*ID_ROLES, "value", "time")]
    if len({positions[role] for role in single}) < len(single):
        raise InputError(f"One column cannot serve twice among {', '.join(single)}.")
    if REST in wanted:
        others = [at for at in range(len(header)) if at not in positions.values()]
        positions |= {f"{REST} {number}": at for number, at in enumerate(others)}
    return positions


def names_ids(cells: Sequence[object], wanted: Wanted) -> bool:
    """Whether this row is the header."""
    roles = [role for role in ID_ROLES if role in wanted and is_required(role, wanted[role])]
    return all(_by_name(cells, role, wanted[role]) for role in roles)


def is_usual_id(name: object) -> bool:
    return any(re.fullmatch(pattern, plain(name)) for role in ID_ROLES for pattern in _USUAL_NAMES[role])


def _by_name(header: Sequence[object], role: str, choice: Choice) -> list[int]:
    column = column_of(choice)
    if column == NO_COLUMN:
        return []
    exact = [at for at, cell in enumerate(header) if cell == (role if column is None else column)]
    if exact:
        return exact
    patterns = [re.escape(plain(column))] if isinstance(column, str) else []
    if not isinstance(choice, str | int):
        patterns += _usual_names(role, choice)
    names = [plain(cell) for cell in header]
    for pattern in patterns:
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return found
    return []


def _usual_names(role: str, choice: Recalled | Key | None) -> tuple[str, ...]:
    usual = _USUAL_NAMES.get(role.split()[0], ())
    if isinstance(choice, Key):
        return *usual, "id"
    if isinstance(choice, Recalled) and choice.is_required and role == "value":
        return usual[:1]  # as we write it. Another name may mean another scale
    return usual


def _by_position(header: Sequence[object], choice: Choice) -> list[int]:
    column = column_of(choice)
    return [column] if isinstance(column, int) and 0 <= column < len(header) else []


def _describe_absence(header: Sequence[object], role: str, choice: Choice) -> str:
    column = column_of(choice)
    name = role if column is None else column
    option = f"{role}_key" if isinstance(choice, Key) else role.split()[0]
    close = get_close_matches(str(name), list(map(str, header)), n=1)
    advice = f"Choose one with {option}= (--{option.replace('_', '-')}): "
    advice += "by name or, with no header, by position from 0."
    return (
        f"No column {name!r}; the columns are {', '.join(map(repr, header[:20]))}. "
        + "".join(f"Did you mean {other!r}? " for other in close)
        + (advice if getattr(choice, "has_option", True) else "Rename one.")
    )
