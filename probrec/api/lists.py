"""Recommendations: one user's list at once, and many users' in chunks, with their filters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api import frames
from probrec.api.new_users import SOMEONE, History, Newcomers, one_history
from probrec.data.io.later_tables import read_items
from probrec.data.io.sources import is_table
from probrec.data.vocabulary import Id, Ids, as_index
from probrec.errors import InputError, check_count, note_unused
from probrec.serving.abilities import NEW_USERS
from probrec.serving.fitted import Fitted
from probrec.serving.host_ranking import Allowed, Entries, top_n
from probrec.serving.ranking import top_lists
from probrec.serving.scorers import Scorer
from probrec.serving.situations import Context
from probrec.sparse.csr import pattern

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from probrec.inference.options import Devices

ItemChoice: TypeAlias = Ids | Mapping[Id, Ids] | pd.DataFrame  # or a table's path


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    history: History | None = None
    context: Context | None = None
    titles: bool = False
    candidates: ItemChoice | None = None
    exclude: ItemChoice | None = None
    include_seen: bool = False
    hide: str | None = None
    interval: float | None = None
    rank_by: str | float = "mean"
    seed: int = 0
    chunk_size: int | None = None
    devices: Devices = 1


LIST_OPTIONS = {
    "history": "In place of `users`, someone new: their items, or a mapping from items to values. For many "
    "at once, their rows as `Interactions`, a frame or a `Path`, or a mapping from users.",
    "context": 'A mapping from dimensions to conditions. Those left out are "unknown".',
    "titles": "Add each item's title.",
    "candidates": "The only items that may appear: ids, a mapping from users to ids, or a frame or `Path` "
    "with an item column and perhaps a user column.",
    "exclude": "The items that may not appear, in the same forms.",
    "include_seen": "Allow items that the user had in training.",
    "hide": 'With context, hide the user\'s items of "all" situations, or only of this "situation". By '
    "default the latter if training pairs occur in 1.5 situations or more, on average.",
    "interval": "A probability such as 0.9. Adds the rate's std, lower and upper.",
    "rank_by": 'The rate\'s posterior "mean"; one posterior "draw", fixed by `seed`; or a quantile, such '
    "as 0.9 to explore or 0.1 to play safe.",
    "chunk_size": "The most users in a frame.",
    "devices": 'For a factor model: "all" of this process\'s devices, a number of them, or a list.',
}


class Recommendation(NamedTuple):
    """One list, best first."""

    items: np.ndarray  # raw ids
    scores: np.ndarray


def one_list(newcomers: Newcomers, user: Id | None, n: int, history: History | None) -> Recommendation:
    fitted = newcomers.fitted
    if (user is None) == (history is None):
        raise InputError("Give either a user or a history.")
    if history is not None and not _is_one_history(history):
        raise InputError("Expected one history: a list of items, or a dict from items to values.")
    best = (
        _for_history(newcomers, history, n) if user is None else _for_user(fitted, _only_row(fitted, user), n)
    )
    return Recommendation(fitted.item_ids[best.items], best.scores)


def lists(newcomers: Newcomers, users: Ids | None, n: int, options: Mapping[str, object]) -> pd.DataFrame:
    """A live request for one plain list skips the work of chunks and filters."""
    fitted = newcomers.fitted
    is_one_user = isinstance(users, str | int) or (isinstance(users, list) and len(users) == 1)
    if is_one_user and not options:
        owners = fitted.users
        row = _only_row(fitted, users)
        best = _for_user(fitted, row, n)
    elif users is None and len(options) == 1 and _is_one_history(options.get("history")):
        owners = SOMEONE
        row = 0
        best = _for_history(newcomers, options["history"], n)
    else:
        return frames.joined(lists_in_chunks(newcomers, users, n, ListOptions(**options)))  # type: ignore[arg-type]
    columns = {
        "user": owners.take(best.rows + row),
        "item": fitted.items.take(best.items),
        "rank": best.places + 1,
        "score": best.scores,
    }
    return pd.DataFrame(columns, copy=False)


def lists_in_chunks(
    newcomers: Newcomers, users: Ids | None, n: int, options: ListOptions
) -> Iterator[pd.DataFrame]:
    fitted = newcomers.fitted
    check_count("n", n)
    if options.chunk_size is not None:
        check_count("chunk_size", options.chunk_size)
    if options.history is not None:
        if users is not None or options.context is not None:
            raise InputError("Give a history without users or a context.")
        fitted = newcomers.with_history(options.history)
    rows = np.arange(len(fitted.users)) if users is None else fitted.users.indices(users)

    scorer, hidden = fitted.in_context(options.context, options.include_seen, options.hide)
    uses_posterior = options.interval is not None or options.rank_by != "mean"
    if uses_posterior:
        frames.check_has_posterior(fitted, scorer)
    _note_unused(fitted, scorer, options)
    hidden, allowed = _filters(fitted, hidden, options)
    more_columns = frames.interval_columns(fitted, options.interval)
    if options.titles:
        more_columns = frames.with_titles(fitted, more_columns)
    if options.rank_by != "mean":
        scorer = _posterior_scorer(fitted, options.rank_by, options.seed)

    fallback = None if uses_posterior else fitted.fallback
    chunks = top_lists(scorer, rows, n, hidden, allowed, options.chunk_size, _mesh(options.devices), fallback)
    return (frames.lists_frame(chunk, fitted.users, fitted.items, more=more_columns) for chunk in chunks)


def _is_one_history(history: object) -> bool:
    if isinstance(history, dict):
        return np.isscalar(next(iter(history.values()), 0))
    return isinstance(history, list | tuple)


def _only_row(fitted: Fitted, user: Ids) -> int:
    rows = fitted.users.indices(user)
    if len(rows) != 1:
        raise InputError(f"Expected one user, not {len(rows):,}. recommend lists for many.")
    return rows[0]


def _for_user(fitted: Fitted, row: int, n: int) -> Entries:
    observed = fitted.observed
    seen = observed.indices[observed.indptr[row] : observed.indptr[row + 1]]
    fallback = fitted.fallback
    if fallback is not None and fallback.is_cold[row]:
        return _best(fallback.scorer, row, seen, n)
    return _best(fitted.scorer, row, seen, n)


def _for_history(newcomers: Newcomers, history: History, n: int) -> Entries:
    fitted = newcomers.fitted
    histories = one_history(fitted, history)
    may_be_cold = fitted.training.learns_likings or not len(histories.indices)
    result = fitted.result
    if may_be_cold or not NEW_USERS.held_by(result):
        return _for_user(newcomers.with_users(SOMEONE, histories.to_csr()), 0, n)
    return _best(result.fold_in(histories).scorer, 0, histories.indices, n)


def _best(scorer: Scorer, row: int, seen: np.ndarray, n: int) -> Entries:
    check_count("n", n)
    scores = np.array(scorer.scores(np.array([row])), np.float32)
    scores[0][seen] = -np.inf
    return top_n(scores, n)


def _note_unused(fitted: Fitted, scorer: Scorer, options: ListOptions) -> None:
    if options.hide == "situation" and options.context is None:
        note_unused("hide= is unused without a context.")
    if options.seed and options.rank_by != "draw":
        note_unused("seed= is unused unless rank_by is 'draw'.")
    if options.devices != 1 and not scorer.runs_on_device:
        note_unused(f"devices= is unused, as {fitted.training.model} ranks on the CPU.")


def _filters(fitted: Fitted, hidden: sp.csr_array, options: ListOptions) -> tuple[sp.csr_array, Allowed]:
    """The pairs that are hidden and the items that are allowed, given the candidates and exclusions."""
    allowed: Allowed = None
    if options.candidates is not None:
        allowed = _mask(fitted, options.candidates, are_candidates=True)
    if options.exclude is None:
        return hidden, allowed
    excluded = _mask(fitted, options.exclude, are_candidates=False)
    if not isinstance(excluded, np.ndarray):
        return pattern(hidden) + excluded, allowed
    if allowed is None:
        return hidden, ~excluded
    if isinstance(allowed, np.ndarray):
        return hidden, allowed & ~excluded
    return hidden, sp.csr_array(allowed * ~excluded)


def _mask(fitted: Fitted, given: ItemChoice, are_candidates: bool) -> np.ndarray | sp.csr_array:
    """Of the items or, if users are given too, of the pairs."""
    user_ids: Ids | None = None
    item_ids: Ids = given
    if isinstance(given, Mapping):
        pairs = [(user, item) for user, ids in given.items() for item in as_index(ids).tolist()]
        user_ids = [user for user, _ in pairs]
        item_ids = [item for _, item in pairs]
    elif is_table(given):
        table = read_items(given, fitted.training.reading)
        if are_candidates and table.empty:
            raise InputError("The table of candidates has no items.")
        user_ids = table.get("user")
        item_ids = table["item"]

    where = "among the candidates" if are_candidates else "among the exclusions"
    items = fitted.items.known(item_ids, where, may_lack_all=not are_candidates)
    if user_ids is None:
        return np.bincount(items[items >= 0], minlength=len(fitted.items)) > 0
    users = fitted.users.known(user_ids, where, may_lack_all=not are_candidates)
    is_known = (items >= 0) & (users >= 0)
    entries = np.ones(np.count_nonzero(is_known), bool)
    return sp.csr_array((entries, (users[is_known], items[is_known])), fitted.observed.shape)


def _posterior_scorer(fitted: Fitted, rank_by: str | float, seed: int) -> Scorer:
    if rank_by == "draw":
        check_count("seed", seed, least=0)
        return frames.uncertainty_of(fitted).draw(np.random.default_rng(seed))
    if not isinstance(rank_by, float) or not 0 < rank_by < 1:
        raise InputError(f"rank_by must be 'mean', 'draw' or a quantile between 0 and 1, not {rank_by!r}.")
    return frames.uncertainty_of(fitted).quantile(rank_by)


def _mesh(devices: Devices) -> Mesh | None:
    if devices == 1:
        return None
    from probrec.serving.device_ranking import local_mesh  # it imports JAX

    return local_mesh(devices)
