"""`Table`: the wanted columns of a source, which can say where each row came from."""

from dataclasses import dataclass, field, replace

import numpy as np
import numpy.typing as npt
import pandas as pd

from probrec.data import categoricals, ids
from probrec.data.columns import ID_ROLES, Column, option_of
from probrec.data.notes import name_some
from probrec.errors import InputError


def id_roles(frame: pd.DataFrame) -> list[str]:
    """Those of "user" and "item" that the frame has."""
    return [role for role in ID_ROLES if role in frame]


@dataclass(frozen=True)
class Table:
    """Columns named by role, indexed by row number from 1, with None for a blank.

    A categorical column of ids has them as text, all used, in order of first appearance.
    """

    frame: pd.DataFrame
    names: dict[str, Column]  # each role's header or, with none, its position
    unused: list[Column] = field(default_factory=list)  # the columns that have no role
    notes: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)  # those notes that tell of lines not taken for rows
    has_header: bool = True  # in every file
    file_starts: dict[str, int] = field(default_factory=dict)  # the number of rows before each file
    batch_starts: list[int] = field(default_factory=lambda: [0])  # the same, but partitions make one batch

    @property
    def first_file(self) -> str | None:
        return next(iter(self.file_starts), None)

    def group(self, option: str) -> pd.DataFrame:
        """The columns of an option that takes several, under their own names."""
        roles = [role for role in self.frame if option_of(role) == option]
        return pd.DataFrame({self.names[role]: self.frame[role] for role in roles}, self.frame.index)

    def place(self, row: int) -> str:
        """A row's file, if it has one, and its number there."""
        for name, start in reversed(self.file_starts.items()):
            if start < row:
                return f"{name}: Row {row - start:,}"
        return f"Row {row:,}"

    def describe_row(self, mask: npt.ArrayLike) -> str:
        """The first row of a mask, with its cells, as the subject of an error message."""
        rows = self.frame.index[np.asarray(mask)]
        first = self.frame.loc[rows[:1]]
        roles = [role for role in (*ID_ROLES, "value") if role in first]
        cells = ", ".join(f"{role} {first[role].tolist()[0]!r}" for role in roles)
        others = f", the first of {len(rows):,}," if len(rows) > 1 else ""
        return f"{self.place(rows[0])} ({cells}){others}"

    def describe_unused(self, where: str = "") -> list[str]:
        if not self.unused:
            return []
        return [f"columns{where} left unused: {name_some(self.unused)}"]

    def with_note(self, note: str, is_loss: bool = False) -> "Table":
        losses = [*self.losses, note] if is_loss else self.losses
        return replace(self, notes=[*self.notes, note], losses=losses)

    def without_rows(self, mask: npt.ArrayLike, what: str, is_loss: bool = False) -> "Table":
        """The table less the rows of a mask, with a note that says how many they were and `what`."""
        is_dropped = np.asarray(mask)
        if not is_dropped.any():
            return self
        kept = self.frame[~is_dropped]
        categorical = [role for role in id_roles(kept) if kept[role].dtype == "category"]
        kept = kept.assign(**{role: categoricals.in_order(kept[role]) for role in categorical})
        return replace(self, frame=kept).with_note(f"{is_dropped.sum():,} {what}", is_loss)

    def without_column(self, role: str) -> "Table":
        """The table with this role's column among the unused ones."""
        names = dict(self.names)
        unused = [*self.unused, names.pop(role)]
        return replace(self, frame=self.frame.drop(columns=role), names=names, unused=unused)

    def with_whole_ids(self, may_drop: bool = False, advice: str = "") -> "Table":
        """Refuse, or else drop, the rows with an id such as 1.23E+11, which may stand for many."""
        by_role = [ids.are_rounded(self.frame[role]) for role in id_roles(self.frame)]
        is_rounded = np.logical_or.reduce(by_role)
        if is_rounded.any() and not may_drop:
            raise InputError(
                f"{self.describe_row(is_rounded)} has an id that a spreadsheet has rounded, or a float. "
                f"Export its column as text. {advice}".strip()
            )
        return self.without_rows(is_rounded, "rows with a rounded id dropped")
