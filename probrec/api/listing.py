"""The methods of `Fit` that give lists and predictions."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from os import PathLike
from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.internals import create_dataframe_from_blocks

from probrec.api.newcomers import SOMEONE, Newcomers
from probrec.data.columns import Column
from probrec.data.context import rows_by_situation
from probrec.data.interactions import Interactions
from probrec.data.io.side_files import is_table, read_items, read_pairs
from probrec.data.vocabulary import Vocabulary, as_index
from probrec.errors import InputError, check_count, check_share, note_unused
from probrec.memory import refusing_out_of_memory
from probrec.models import Popular
from probrec.models.gaussian.mf_engine import rating_factors
from probrec.serving.ranking import Allowed, Lists, one_list, top_lists
from probrec.serving.scorers import FactorScorer, Scorer
from probrec.serving.uncertainty import Rates, Ratings
from probrec.sparse.csr import pattern
from probrec.sparse.placement import mesh_of

# (user indices, item indices) → further columns of a frame of pairs
PairColumns = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


@cache
def _layout(*names: str) -> tuple[pd.Index, list[np.ndarray]]:
    return pd.Index(names), list(np.arange(len(names))[:, None])


def _as_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """The usual constructor would take longer than all the rest of one user's list."""
    header, places = _layout(*columns)
    blocks = [
        (x[None] if type(x) is np.ndarray else x, at) for x, at in zip(columns.values(), places, strict=True)
    ]
    return create_dataframe_from_blocks(
        blocks, pd.RangeIndex.from_range(range(len(columns["rank"]))), header.view()
    )


def _no_columns(users: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
    return {}


def _is_one_history(history: Any) -> bool:
    return type(history) is list or (type(history) is dict and np.isscalar(next(iter(history.values()), 0)))


def joined(frames: Iterator[pd.DataFrame]) -> pd.DataFrame:
    first, *others = frames
    return pd.concat([first, *others], ignore_index=True) if others else first


class Listing(Newcomers):
    def in_context(
        self, context: Any, include_seen: bool = False, hide: str | None = None
    ) -> tuple[Any, sp.csr_array]:
        """The scorer of a situation, and a matrix whose entries are the pairs to keep off its lists."""
        scorer, hidden = self.scorer, self.observed
        if context is not None:
            if self.context is None:
                raise InputError(
                    "This model was fitted without context. Read the data with context= (--context)."
                )
            situation = self.context.situation(context)
            scorer = self.context.scorer_in(situation, scorer)
            hidden = self.context.seen_in(situation, hidden, hide)
        return scorer, sp.csr_array(scorer.shape, dtype=bool) if include_seen else hidden

    def recommend(self, users: Any = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """A frame of user, item, rank and score. See `recommend_in_chunks` for the options."""
        if isinstance(self.scorer, FactorScorer) and type(n) is int and n > 0:
            if not options and (isinstance(users, (str, int)) or (type(users) is list and len(users) == 1)):
                row = self.users.indices(users)[0]
                if self.fallback is None or not self.fallback.is_cold[row]:
                    return self._one_list(self.users, row, self.scorer, self.observed, n)
            is_plain = users is None and len(options) == 1 and not self.training.learns_likings
            if is_plain and _is_one_history(options.get("history")):
                history = self._one_history(options["history"])
                if len(history.indices):
                    return self._one_list(SOMEONE, 0, self._fold(history, False)[0], history, n)
        return joined(self.recommend_in_chunks(users, n, **options))

    def recommend_in_chunks(
        self,
        users: Any = None,
        n: int = 10,
        *,
        history: Any = None,
        context: Any = None,
        titles: bool = False,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        hide: str | None = None,
        interval: float | None = None,
        rank_by: str | float = "mean",
        seed: int = 0,
        chunk_size: int | None = None,
        devices: Any = 1,
    ) -> Iterator[pd.DataFrame]:
        """The best `n` items for each user, or fewer if fewer are left.

        Args:
            users: One id or many. By default, everyone.
            history: In place of `users`, someone new: their items, or a mapping from items to values. For
                many at once, their rows as `Interactions`, a frame or a `Path`, or a mapping from users.
            titles: Add each item's title.
            context: A mapping from dimensions to conditions. Those left out are "unknown".
            candidates, exclude: The only items that may appear, and those that may not. Each is ids, a
                mapping from users to ids, or a frame or `Path` with an item column and perhaps a user column.
            include_seen: Allow items that the user had in training.
            hide: With context, hide the user's items of "all" situations, or only of this "situation". By
                default the latter if training pairs occur in 1.5 situations or more, on average.
            interval: A probability such as 0.9. Adds the rate's std, lower and upper.
            rank_by: The rate's posterior "mean"; one posterior "draw", fixed by `seed`; or a quantile,
                such as 0.9 to explore or 0.1 to play safe.
            chunk_size: The most users in a frame.
            devices: For a factor model: "all" of this process's devices, a number of them, or a list.
        """
        check_count("n", n)
        if chunk_size is not None:
            check_count("chunk_size", chunk_size)
        if history is not None:
            if users is not None or context is not None:
                raise InputError("Give a history without users or a context.")
            self = self._newcomers(history)
        rows = np.arange(len(self.users)) if users is None else self.users.indices(users)
        scorer, hidden = self.in_context(context, include_seen, hide)
        is_by_posterior = interval is not None or rank_by != "mean"
        if is_by_posterior:
            self._check_is_plain(scorer)
        if hide == "situation" and context is None:
            note_unused("hide= is unused without a context.")
        if seed and rank_by != "draw":
            note_unused("seed= is unused unless rank_by is 'draw'.")
        if devices != 1 and scorer.on_host:
            note_unused(f"devices= is unused, as {self.training.model} ranks on the CPU.")
        allowed: Allowed = None if candidates is None else self._mask(candidates, are_candidates=True)
        if exclude is not None:
            excluded = self._mask(exclude, are_candidates=False)
            if sp.issparse(excluded):
                hidden = pattern(hidden) + excluded
            else:
                allowed = ~excluded if allowed is None else allowed * ~excluded
                allowed = sp.csr_array(allowed) if sp.issparse(allowed) else allowed
        spread = self._with_titles(self._spread(interval)) if titles else self._spread(interval)
        chunks = top_lists(
            scorer if rank_by == "mean" else self._ranker(rank_by, seed),
            rows,
            n,
            hidden,
            allowed,
            chunk_size,
            None if devices == 1 else mesh_of(devices, jax.local_devices()),
            None if is_by_posterior else self.fallback,
        )
        return (self._frame(lists, self.users, "item", spread) for lists in chunks)

    @refusing_out_of_memory("The prediction")
    def predict(
        self,
        pairs: Any,
        *,
        context: Any = None,
        interval: float | None = None,
        skip_unknown: bool = False,
        user: Column | None = None,
        item: Column | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Expected values, as a frame of user, item and prediction.

        Args:
            pairs: (user, item) tuples, `Interactions`, or a frame or file with those columns or the
                training rows'. Columns named as the dimensions of the context give each row's situation.
            context: One situation for all the pairs.
            interval: A probability such as 0.9. Adds the rate's std, lower and upper.
            skip_unknown: Leave out the pairs with a blank or unknown id, and warn of their number.
            user, item, encoding: As for `read`.
        """
        if isinstance(pairs, Interactions):
            pairs = pairs.to_frame()
        is_file = isinstance(pairs, str | PathLike | bytes)
        if not (is_file or is_table(pairs)):
            pairs = list(pairs)
            if not all(pd.api.types.is_list_like(pair) and len(pair) == 2 for pair in pairs):
                raise InputError("Expected (user, item) pairs, or a frame with those columns.")
            pairs = pd.DataFrame(pairs, columns=["user", "item"], dtype=object)
        dimensions = self.context_columns if context is None else None
        table = read_pairs(pairs, self.training.reading, {"user": user, "item": item}, dimensions, encoding)
        is_blank = table.frame[["user", "item"]].isna().any(axis=1)
        if is_blank.any() and not skip_unknown:
            raise InputError(f"{table.describe_row(is_blank)} has a blank id.")
        asked = table.frame[~is_blank]
        if skip_unknown:
            asked = asked[(self.users.match(asked["user"]) >= 0) & (self.items.match(asked["item"]) >= 0)]
            if left_out := len(table.frame) - len(asked):
                note_unused(f"Left out {left_out:,} pairs with an unknown id.")
        users, items = (
            side.indices(side.cast(asked[side.role]) if is_file or skip_unknown else asked[side.role])
            for side in (self.users, self.items)
        )
        ids = {"user": self.users.ids[users], "item": self.items.ids[items]}
        situations = asked.iloc[:, 2:] if len(asked.columns) > 2 else None
        predictions, everything = np.empty(len(users), np.float32), [(context, np.arange(len(users)))]
        for situation, rows in everything if situations is None else rows_by_situation(situations):
            scorer = self.in_context(situation)[0]
            if interval is not None:
                self._check_is_plain(scorer)
            predictions[rows] = scorer.predict(users[rows], items[rows])
        ids |= {} if situations is None else {name: cells.array for name, cells in situations.items()}
        return pd.DataFrame({**ids, "prediction": predictions, **self._spread(interval)(users, items)})

    @property
    def has_intervals(self) -> bool:
        if self.structure is None:
            return "noise_precision" in self.posterior
        return "negative_topics" not in self.posterior

    @property
    def has_rates(self) -> bool:
        """Whether its scores are expected counts."""
        return isinstance(self.model, Popular) or (self.structure is not None and self.has_intervals)

    def _check_is_plain(self, scorer: Any) -> None:
        if scorer is not self.scorer:
            raise InputError("A split model has no uncertainty within a situation. Ask without the context.")

    @property
    def _uncertain_scores(self) -> Rates:
        if not self.has_intervals:
            raise InputError(
                f"This {self.training.model} has no posterior of its scores, so no uncertainty to give."
            )
        if self.structure:
            return Rates(*(self.posterior[site] for site in self.structure.factor_sites))
        _, spread, *bounds = self.posterior["ratings.scale"].mean[0]
        noise_variance = spread**2 / self.posterior["noise_precision"].mean.mean()
        return Ratings(*rating_factors(self.posterior), noise_variance, np.array(bounds))

    def _ranker(self, rank_by: str | float, seed: int) -> Scorer:
        if rank_by == "draw":
            check_count("seed", seed, least=0)
            return self._uncertain_scores.draw(np.random.default_rng(seed))
        if not isinstance(rank_by, float) or not 0 < rank_by < 1:
            raise InputError(
                f"rank_by must be 'mean', 'draw' or a quantile between 0 and 1, not {rank_by!r}."
            )
        return self._uncertain_scores.quantile(rank_by)

    def _spread(self, interval: float | None) -> PairColumns:
        if interval is None:
            return _no_columns
        check_share("interval", interval)
        return partial(self._uncertain_scores.spread, interval=interval)

    def _mask(self, given: Any, are_candidates: bool) -> Any:
        """Of the items or, if users are given too, of the pairs."""
        what, users = "among the candidates" if are_candidates else "among the exclusions", None
        if isinstance(given, Mapping):
            lists = [as_index(ids).tolist() for ids in given.values()]
            users = [user for user, ids in zip(given, lists, strict=True) for _ in ids]
            given = [item for ids in lists for item in ids]
        elif is_table(given):
            rows = read_items(given, self.training.reading)
            if are_candidates and rows.empty:
                raise InputError("The table of candidates has no items.")
            given, users = rows["item"], rows.get("user")
        items = self.items.known(given, what, may_lack_all=not are_candidates)
        if users is None:
            return np.bincount(items[items >= 0], minlength=len(self.items)) > 0
        owners = self.users.known(users, what, may_lack_all=not are_candidates)
        is_known = (items >= 0) & (owners >= 0)
        return sp.csr_array((is_known[is_known], (owners[is_known], items[is_known])), self.scorer.shape)

    def _frame(
        self, lists: Lists, owners: Vocabulary, listed: str, more: PairColumns = _no_columns
    ) -> pd.DataFrame:
        row, place = np.nonzero(lists.items >= 0)
        users, items = lists.users[row], lists.items[row, place]
        ids = {owners.role: owners.take(users), listed: self.items.take(items)}
        return _as_frame({**ids, "rank": place + 1, "score": lists.scores[row, place], **more(users, items)})

    def _one_list(self, owners: Vocabulary, row: int, scorer: Any, hidden: Any, n: int) -> pd.DataFrame:
        seen = hidden.indices[hidden.indptr[row] : hidden.indptr[row + 1]]
        items, scores = one_list(scorer.item_factors @ scorer.user_factors[row], n, seen)
        ranks = np.arange(1, len(items) + 1)
        users = owners.take(np.array([row] * len(items), np.intp))
        return _as_frame({"user": users, "item": self.items.take(items), "rank": ranks, "score": scores})

    def _with_titles(self, columns: PairColumns) -> PairColumns:
        if self.titles is None:
            raise InputError("This model has no titles. Read its data with text= (--text).")
        titles = self.titles.astype(str).array
        return lambda users, items: {**columns(users, items), "title": titles.take(items)}
