"""Co-training's rounds, from the known ratings to a table of all of them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from probrec.errors import InputError
from probrec.memory import check_memory
from probrec.models.neighbours.cotraining_view import (
    EMPTY,
    KNOWN,
    MAX_CELLS_PER_BLOCK,
    Cells,
    CoTrainSettings,
    View,
)
from probrec.models.neighbours.scorers import TableScorer
from probrec.serving.scorers import Scorer
from probrec.sparse.blocks import row_blocks

MAX_CELLS = 10**9
_BYTES_PER_CELL = 10  # in the table, and in the views' values and states
_BYTES_PER_BLOCK_CELL = 48  # in the temporaries of two blocks' correlations


class SideLabels(NamedTuple):
    features: sp.csr_array | None  # items × features
    attributes: sp.csr_array | None  # users × attributes


def check_size(n_users: int, n_items: int) -> None:
    what = f"Co-training on {n_users:,} users and {n_items:,} items"
    advice = "Use mf or item-knn."
    n_cells = n_users * n_items
    if n_cells > MAX_CELLS:
        raise InputError(f"{what} is past its limit of {MAX_CELLS:,} cells. {advice}")
    block_cells = min(max(n_users, n_items) ** 2, MAX_CELLS_PER_BLOCK)
    check_memory(_BYTES_PER_CELL * n_cells + _BYTES_PER_BLOCK_CELL * block_cells, what, advice)


def cotrain(
    ratings: sp.csr_array, bias_model: Scorer, labels: SideLabels, settings: CoTrainSettings
) -> tuple[TableScorer, str]:
    """The filled table, and a note. The bias model predicts the cells that get no label."""
    bounds = bias_model.rating_range
    assert bounds is not None
    table = bias_model.scores(np.arange(ratings.shape[0]))

    # Only the users and the items that have ratings take part.
    users = np.flatnonzero(np.diff(ratings.indptr))
    items = np.unique(ratings.indices)
    known = ratings[users][:, items].tocoo()
    known_in_table = users[known.row], items[known.col]
    cells = Cells(np.zeros(known.shape, np.float32), np.zeros(known.shape, np.uint8))
    cells.values[known.coords] = known.data - table[known_in_table] if settings.is_tuned else known.data
    cells.states[known.coords] = KNOWN

    user_view = View(settings, cells, _dense(labels.features, items), bounds, is_centred=True)
    item_view = View(settings, cells.transposed(), _dense(labels.attributes, users), bounds, is_centred=False)
    views = [user_view, item_view] if settings.order == "user-item" else [item_view, user_view]
    added_by_round = _run_rounds(views, settings.rounds)

    is_labelled = _write_labels(table, cells, users, items, are_residuals=settings.is_tuned)
    table[known_in_table] = known.data  # exactly, where a residual and its bias would round
    share = sum(added_by_round) / max(cells.values.size - known.nnz, 1)
    note = (
        f"{len(added_by_round)} rounds labelled {share:.1%} of the empty cells, "
        "and the bias model has the rest"
    )
    return TableScorer(table, np.packbits(is_labelled, axis=1), bounds), note


def _dense(labels: sp.csr_array | None, rows: np.ndarray) -> np.ndarray | None:
    return None if labels is None else labels[rows].toarray()


def _run_rounds(views: list[View], max_rounds: int) -> list[int]:
    """How many labels each round added."""
    added_by_round = []
    for _ in range(max_rounds):
        added = sum(view.add_labels() for view in views)
        added_by_round.append(added)
        if not added:
            break
    return added_by_round


def _write_labels(
    table: np.ndarray, cells: Cells, users: np.ndarray, items: np.ndarray, are_residuals: bool
) -> np.ndarray:
    """Put the cells of these users and items into the bias model's table. Returns where they went."""
    is_labelled = np.zeros(table.shape, bool)
    for block in row_blocks(np.arange(len(users)), len(items)):
        part = np.ix_(users[block], items)
        has_label = cells.states[block] != EMPTY
        is_labelled[part] = has_label
        if are_residuals:
            table[part] += cells.values[block]
        else:
            table[part] = np.where(has_label, cells.values[block], table[part])
    return is_labelled
