"""A quick update by the model's own declaration: which users and items take steps."""

import numpy as np
import pandas as pd

from probrec.api.code import Code
from probrec.data.interactions import Interactions
from probrec.serving.abilities import QUICK_UPDATES, Change
from probrec.serving.fitted import Fitted
from probrec.serving.results import Result


def after_local_steps(old: Fitted, updated: Fitted, code: Code, data: Interactions, change: Change) -> Result:
    """Users with other rows or other side data take steps. Of the items, only those that had no rows do."""
    found = code.local_steps(old, "An update needs")
    if found is None:
        raise QUICK_UPDATES.refused(old.training.model)
    model, guide = found
    is_changed_user = np.diff(change.changed.indptr) > 0
    is_changed_user |= with_changed_arrays(old, data, "user") | _relabelled(old, updated, "user")
    is_changed_user[len(old.users) :] = True
    has_rows = [np.bincount(x.indices, minlength=data.n_items) > 0 for x in (change.old, change.merged)]
    is_new_item = has_rows[1] & ~has_rows[0]
    is_new_item |= with_changed_arrays(old, data, "item") | _relabelled(old, updated, "item")
    is_new_item[len(old.items) :] = True
    rows = updated.described(updated.as_seen(data, updated.training.bulk))
    return model.local_update(old.result, rows, is_changed_user, is_new_item, guide)


def _relabelled(old: Fitted, updated: Fitted, side: str) -> np.ndarray:
    """By user or by item: whether its attributes or features have changed."""
    owners = updated.users if side == "user" else updated.items
    tables = [fitted.side_tables[side] for fitted in (old, updated) if side in fitted.side_tables]
    if not tables:
        return np.zeros(len(owners), bool)
    cells = pd.concat([table.astype(str).reset_index(names="").drop_duplicates() for table in tables])
    return owners.ids.astype(str).isin(cells.drop_duplicates(keep=False)[""].astype(str))


def with_changed_arrays(fitted: Fitted, data: Interactions, side: str) -> np.ndarray:
    """By user or by item: whether its row of some array is new or different."""
    owners = data.users if side == "user" else data.items
    is_changed = np.zeros(len(owners), bool)
    for key, array in data.arrays.items():
        if key.kind == side and array is not fitted.arrays[key]:
            is_changed |= owners.ids.astype(str).isin(array.changed_since(fitted.arrays[key]).astype(str))
    return is_changed
