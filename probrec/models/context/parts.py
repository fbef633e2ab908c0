"""Cutting each item, or each user, into parts that belong to different situations."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from probrec.data.context import situations
from probrec.data.interactions import Interactions
from probrec.data.labels import Labels
from probrec.data.vocabulary import Vocabulary
from probrec.serving.situations import ANY

_SIGNIFICANCE = 0.05


class Parts(NamedTuple):
    side: str  # "user" or "item"
    patterns: list[list[str]]  # a condition, or ANY, for each dimension
    part_of_row: np.ndarray
    owners: np.ndarray  # by part: its real user or item
    pattern_of_part: np.ndarray

    def rows_of(self, data: Interactions) -> Interactions:
        """The rows without context, and with parts in place of owners. A part has its owner's side data."""
        ids = Vocabulary(range(len(self.owners)), self.side)
        index = self.part_of_row.astype(np.int32)
        owners = data.users if self.side == "user" else data.items
        arrays = {key: array.for_parts(owners, self.owners, ids) for key, array in data.arrays.items()}
        data = replace(data, arrays=arrays)
        if self.side == "user":
            attributes = _inherited(data.attributes, data.users.ids[self.owners], ids)
            return replace(data, users=ids, user_index=index, attributes=attributes).without_context()
        features = _inherited(data.features, data.items.ids[self.owners], ids)
        titles = None if data.titles is None else data.titles.iloc[self.owners].set_axis(ids.ids)
        return replace(data, items=ids, item_index=index, titles=titles, features=features).without_context()


def cut(data: Interactions, by: str) -> Parts:
    """`by` is as in `ContextSplit`."""
    assert data.context is not None
    if by == "user":
        return _by_test(data.context, data.values, "user", data.user_index, data.n_users)
    if by == "item":
        return _by_test(data.context, data.values, "item", data.item_index, data.n_items)
    return _by_conditions(data.context, data.item_index, by)


def _inherited(labels: Labels | None, owner_ids: pd.Index, part_ids: Vocabulary) -> Labels | None:
    return None if labels is None else Labels(part_ids, labels.names, labels.rows(owner_ids))


def _by_conditions(context: pd.DataFrame, item_of_row: np.ndarray, by: str) -> Parts:
    """A part for each item in each situation, or in each condition of one dimension."""
    if by != "all":
        context = context.assign(**{dimension: ANY for dimension in context if dimension != by})
    pattern_of_row, patterns = situations(context)
    keys = item_of_row.astype(np.int64) * len(patterns) + pattern_of_row
    part_keys, part_of_row = np.unique(keys, return_inverse=True)
    owners, pattern_of_part = np.divmod(part_keys, len(patterns))
    return Parts("item", patterns, part_of_row, owners, pattern_of_part)


def _by_test(
    context: pd.DataFrame, values: np.ndarray, side: str, owner_of_row: np.ndarray, n_owners: int
) -> Parts:
    """Part n is owner n in general. One that passes Welch's test gets another, for its best condition."""
    best = _best_conditions(context, values, owner_of_row)
    best = best.assign(part=np.arange(n_owners, n_owners + len(best)))
    patterns = [[ANY] * context.shape[1]]
    part_of_row = owner_of_row.copy()
    pattern_of_part = np.zeros(n_owners + len(best), np.int64)
    for (dimension, condition), chosen in best.groupby(["dimension", "condition"]):
        is_moved = (context[dimension] == condition).to_numpy() & np.isin(owner_of_row, chosen["owner"])
        part_of_row[is_moved] = chosen.set_index("owner")["part"].loc[owner_of_row[is_moved]]
        pattern_of_part[chosen["part"]] = len(patterns)
        patterns.append([condition if name == dimension else ANY for name in context])
    owners = np.append(np.arange(n_owners), best["owner"])
    return Parts(side, patterns, part_of_row, owners, pattern_of_part)


def _best_conditions(context: pd.DataFrame, values: np.ndarray, owner_of_row: np.ndarray) -> pd.DataFrame:
    """The owner, dimension and condition with the largest t, for each owner that has a significant one."""
    powers = pd.DataFrame(values.astype(float)[:, None] ** np.arange(3))  # for the count, sum and squares
    totals = powers.groupby(owner_of_row).sum()
    tests = []
    for dimension, conditions in context.items():
        inside = powers.groupby([owner_of_row, conditions.to_numpy(str)]).sum()
        test = inside.index.to_frame(index=False, name=["owner", "condition"])
        outside = totals.loc[test["owner"]].to_numpy() - inside.to_numpy()
        tests.append(test.assign(dimension=dimension, t=_significant_t(inside.to_numpy(), outside)))
    significant = pd.concat(tests).query("t > 0")
    return significant.sort_values("t", ascending=False, kind="stable").drop_duplicates("owner")


def _significant_t(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Welch's |t|, or 0. A group's columns are its count, sum and sum of squares."""
    count, total, squares = np.transpose([inside, outside], (2, 0, 1))  # each is 2 × tests
    with np.errstate(all="ignore"):
        means = total / count
        variances = np.maximum(squares - total**2 / count, 1e-9) / (count - 1) / count  # of the means
        t = np.abs(means[0] - means[1]) / np.sqrt(variances.sum(0))
        degrees_of_freedom = variances.sum(0) ** 2 / (variances**2 / (count - 1)).sum(0)
        p_value = 2 * stdtr(degrees_of_freedom, -t)
    return np.where((count > 1).all(0) & (p_value < _SIGNIFICANCE), t, 0)
