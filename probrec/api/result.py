"""`Fit`: a fitted model, spoken to in raw ids."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api.diagnosing import Diagnosing
from probrec.api.fields import mean_scorer
from probrec.api.reading_text import ReadingText
from probrec.api.saving import read_fields, write_fit
from probrec.data.columns import Maybe
from probrec.data.context import context_roles, read_context, rows_by_situation
from probrec.data.interactions import Interactions
from probrec.data.tables import load_table
from probrec.diagnostics.rates import Rates, Ratings
from probrec.errors import InputError, check_count, check_share
from probrec.files import FilePath
from probrec.inference.gibbs import rating_factors
from probrec.models import Popular
from probrec.serving.host_scorers import ProductScorer
from probrec.serving.ranking import Lists, top_lists
from probrec.serving.scorers import FactorScorer, Scorer
from probrec.sparse.similarity import as_ones

# (user indices, item indices) → further columns of a frame of pairs
PairColumns = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


def _no_columns(users: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
    return {}


class Fit(Diagnosing, ReadingText):
    def in_context(
        self, context: Any, include_seen: bool = False, hide: str | None = None
    ) -> tuple[Any, sp.csr_array]:
        """The scorer of a situation, and the pairs to keep off its lists."""
        scorer, hidden = self.scorer, self.seen
        if context is not None:
            if self.context is None:
                raise InputError(
                    "This model was fitted without context. Read the data with context= (--context)."
                )
            situation = self.context.situation(context)
            scorer = self.context.scorer_in(situation, scorer, hidden)
            hidden = self.context.seen_in(situation, hidden, hide)
        return scorer, sp.csr_array(hidden.shape, dtype=bool) if include_seen else hidden

    def recommend(self, users: Any = None, n: int = 10, **options: Any) -> pd.DataFrame:
        """A frame of user, item, rank and score. See `recommend_in_chunks` for the options."""
        return pd.concat(self.recommend_in_chunks(users, n, **options), ignore_index=True)

    def recommend_in_chunks(
        self,
        users: Any = None,
        n: int = 10,
        *,
        context: Any = None,
        candidates: Any = None,
        exclude: Any = None,
        include_seen: bool = False,
        hide: str | None = None,
        interval: float | None = None,
        rank_by: str | float = "mean",
        seed: int = 0,
        chunk_size: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The best `n` items for each user, or fewer if fewer are left.

        Args:
            users: One id or many. By default, everyone.
            context: A mapping from dimensions to conditions. Those left out are "unknown".
            candidates: The only items that may appear.
            exclude: Items that may not appear: for everyone, or as a mapping from user to items.
            include_seen: Allow items that the user had in training.
            hide: With context, hide the user's items of "all" situations, or only of this "situation". By
                default the latter if training pairs occur in 1.5 situations or more, on average.
            interval: A probability such as 0.9. Adds the rate's std, lower and upper.
            rank_by: The rate's posterior "mean"; one posterior "draw", fixed by `seed`; or a quantile,
                such as 0.9 to explore or 0.1 to play safe.
            chunk_size: The most users in a frame.
        """
        check_count("n", n)
        if chunk_size is not None:
            check_count("chunk_size", chunk_size)
        rows = np.arange(len(self.users)) if users is None else self.users.indices(users)
        (scorer, hidden), allowed = self.in_context(context, include_seen, hide), None
        if interval is not None or rank_by != "mean":
            self._check_is_plain(scorer)
        if candidates is not None:
            allowed = self._item_mask(candidates)
        if isinstance(exclude, Mapping):
            hidden = hidden + self._pair_mask(exclude)
        elif exclude is not None:
            allowed = ~self._item_mask(exclude) & (True if allowed is None else allowed)
        spread = self._spread(interval)
        chunks = top_lists(
            scorer if rank_by == "mean" else self._ranker(rank_by, seed), rows, n, hidden, allowed, chunk_size
        )
        return (self._frame(lists, "user", self.users.ids, "item", spread) for lists in chunks)

    def predict(self, pairs: Any, *, context: Any = None, interval: float | None = None) -> pd.DataFrame:
        """Expected values, as a frame of user, item and prediction.

        Args:
            pairs: (user, item) tuples, a frame with those columns, or `Interactions`. Columns named as
                the dimensions of the context give each row's situation.
            context: One situation for all the pairs.
            interval: A probability such as 0.9. Adds the rate's std, lower and upper.
        """
        if isinstance(pairs, Interactions):
            pairs = pairs.to_frame()
        if not (isinstance(pairs, pd.DataFrame) or hasattr(pairs, "__arrow_c_stream__")):
            pairs = list(pairs)
            if not all(pd.api.types.is_list_like(pair) and len(pair) == 2 for pair in pairs):
                raise InputError("Expected (user, item) pairs, or a frame with those columns.")
            pairs = pd.DataFrame(pairs, columns=["user", "item"])
        table = load_table(
            pairs, {"user": None, "item": None, "time": None, **context_roles(self.context_columns)}
        )
        users, items = self.users.indices(table.frame["user"]), self.items.indices(table.frame["item"])
        ids = {"user": self.users.ids[users], "item": self.items.ids[items]}
        situations = read_context(table, self.context_columns) if context is None else None
        predictions, everything = np.empty(len(users), np.float32), [(context, np.arange(len(users)))]
        for situation, rows in everything if situations is None else rows_by_situation(situations):
            scorer = self.in_context(situation)[0]
            if interval is not None:
                self._check_is_plain(scorer)
            predictions[rows] = scorer.predict(users[rows], items[rows])
        ids |= {} if situations is None else {name: cells.array for name, cells in situations.items()}
        return pd.DataFrame({**ids, "prediction": predictions, **self._spread(interval)(users, items)})

    def similar_items(self, items: Any, n: int = 10) -> pd.DataFrame:
        """The items with like factors (or else like users), as a frame of item, similar, rank and score."""
        check_count("n", n)
        itself = sp.eye_array(len(self.items), dtype=bool, format="csr")
        chunks = top_lists(self._similarity, self.items.indices(items), n, itself)
        frames = (self._frame(lists, "item", self.items.ids, "similar") for lists in chunks)
        return pd.concat(frames, ignore_index=True)

    def top_items(self, n: int = 10) -> pd.DataFrame:
        """Each factor's items by expected count, as a frame of chain, factor, item, rank and score."""
        check_count("n", n)
        if self._factors is None:
            raise InputError(f"{self.training.model} has no factors.")
        chains = next((q.shape[0] for q in self.posterior.values()), 1)
        profiles = chains * self._factors.item_profiles()
        width = profiles.shape[1]
        scorer = FactorScorer(np.eye(width, dtype=np.float32), profiles)
        chunks = top_lists(scorer, np.arange(width), n, sp.csr_array(scorer.shape, dtype=bool))
        frame = pd.concat(self._frame(lists, "factor", pd.RangeIndex(width), "item") for lists in chunks)
        chain, frame["factor"] = divmod(frame["factor"], width // chains)
        frame.insert(0, "chain", chain)
        return frame.reset_index(drop=True)

    def save(self, path: FilePath) -> None:
        """Write one file that holds all of this fit, its ids and its training values."""
        write_fit(self, path)

    @cached_property
    def _similarity(self) -> Scorer:
        if self._factors:
            return self._factors.similarity()
        used = as_ones(self.observed)
        unit = used.multiply(1 / np.sqrt(np.maximum(used.sum(axis=0), 1))).tocsr()
        return ProductScorer(unit.T.tocsr(), unit)

    @cached_property
    def _factors(self) -> FactorScorer | None:
        """The model's own, without the biases or negative topics that its scorer may add."""
        if self.structure:
            return self.scorer if self.has_intervals else mean_scorer(self.posterior, self.structure)
        if "item_vectors" in self.posterior:
            return FactorScorer(*[self.posterior["item_vectors"].mean[0]] * 2)
        if "item_factors" in self.posterior and self.posterior["item_factors"].mean.size:
            return FactorScorer.average(
                self.posterior["user_factors"].mean, self.posterior["item_factors"].mean
            )
        return None

    @property
    def context_columns(self) -> list[Maybe]:
        """For `read`: the dimensions of the context, if a file has them."""
        return [] if self.context is None else list(map(Maybe, self.context.dimensions))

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
            return self._rates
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

    def _item_mask(self, items: Any) -> np.ndarray:
        mask = np.zeros(len(self.items), bool)
        mask[self.items.indices(items)] = True
        return mask

    def _pair_mask(self, items_of_user: Mapping[Any, Any]) -> sp.csr_array:
        items = [self.items.indices(ids) for ids in items_of_user.values()]
        rows = np.repeat(self.users.indices(items_of_user.keys()), [len(ids) for ids in items] or 0)
        columns = np.concatenate([np.zeros(0, int), *items])
        return sp.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=self.seen.shape)

    def _frame(
        self, lists: Lists, owner: str, owner_ids: pd.Index, listed: str, more: PairColumns = _no_columns
    ) -> pd.DataFrame:
        row, place = np.nonzero(lists.items >= 0)
        owners, items = lists.users[row], lists.items[row, place]
        ids = {owner: owner_ids[owners], listed: self.items.ids[items]}
        return pd.DataFrame(
            {**ids, "rank": place + 1, "score": lists.scores[row, place], **more(owners, items)}
        )


def load(path: FilePath, *, model: Any = None, encoder: Any = None) -> Fit:
    """Open a file written by `Fit.save`.

    Args:
        model: A variant's function again, for prior draws and for a custom likelihood's checks; or a PFEP
            with your network, for new items.
        encoder: For new items: your function again, or a pretrained model that has moved.
    """
    return Fit(**read_fields(path, model, encoder))
