"""All that a fit knows and a model file holds: ids, training rows, the result and its record. No code."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.arrays import Arrays
from probrec.data.feedback import likings
from probrec.data.interactions import Interactions
from probrec.data.labels import Labels
from probrec.data.log import Log
from probrec.data.packing import PackedLog
from probrec.data.side_data import Layout
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.serving.ranking import Fallback
from probrec.serving.results import FactorPosterior, Result
from probrec.serving.scorers import ProductScorer, Scorer
from probrec.serving.situations import Context, Situations
from probrec.serving.storage import Json
from probrec.serving.training import Training
from probrec.sparse.csr import as_ones, entry_rows
from probrec.text.item_text import ItemText

if TYPE_CHECKING:
    from probrec.data.model_data import TextData


class InContext(NamedTuple):
    scorer: Scorer
    hidden: sp.csr_array  # its entries are the pairs to keep off the lists


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    users: Vocabulary
    items: Vocabulary
    observed: sp.csr_array  # the training values
    result: Result
    training: Training
    stored_log: Log | PackedLog
    titles: pd.Series | None = None
    text: ItemText | None = None
    context: Situations | None = None
    side_tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # as in `Interactions`
    arrays: Arrays = field(default_factory=dict)  # likewise
    popularity: np.ndarray | None = None  # for users with no rows. With none, the model lists for them too

    def __getstate__(self) -> dict[str, object]:
        """For pickle: without what is cached."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def scorer(self) -> Scorer:
        return self.result.scorer

    @cached_property
    def log(self) -> Log:
        """Every row that was read, with its time, and before returns were netted."""
        return self.stored_log.unpacked() if isinstance(self.stored_log, PackedLog) else self.stored_log

    @cached_property
    def evidence(self) -> sp.csr_array:
        """The training values that the model learned from. A low rating is seen, but is none of them."""
        if not self.training.learns_likings:
            return self.observed
        return likings(self.observed, self.training.like_threshold)

    @cached_property
    def fallback(self) -> Fallback | None:
        is_cold = np.diff(self.evidence.indptr) == 0
        if self.popularity is None or not is_cold.any():
            return None
        return Fallback(is_cold, self.popularity)

    @cached_property
    def item_ids(self) -> np.ndarray:
        """As a NumPy array, which is quicker to index than pandas' own."""
        return self.items.ids.to_numpy()

    @cached_property
    def typical_liking(self) -> float:
        """The rating that stands for an item which a new user is only said to like."""
        ratings = self.observed.data
        if self.training.learns_likings:
            ratings = ratings[ratings >= self.training.like_threshold]
        return float(ratings.mean())

    @cached_property
    def item_similarity(self) -> Scorer:
        """Items × items: the cosine of their factors or, in a model with none, of their users."""
        factors = self.result.factors()
        if factors is not None:
            return factors.similarity()
        used = as_ones(self.evidence)
        unit_columns = used.multiply(1 / np.sqrt(np.maximum(used.sum(axis=0), 1))).tocsr()
        return ProductScorer(unit_columns.T.tocsr(), unit_columns)

    def as_trained(self, rows: Interactions) -> Interactions:
        """Other rows, with their values taken as the training rows' were."""
        if self.training.reading.is_binary:
            return rows.binary()
        return rows.rated_as(self.training.like_threshold)

    def training_rows(self) -> Interactions:
        """The rows as the model saw them, with their times and side data."""
        training = self.training
        reading = replace(
            training.reading, feedback=training.feedback, like_threshold=training.like_threshold
        )
        rows = Interactions.from_log(self.log, reading, (self.users, self.items))
        return self.described(self.as_seen(rows, training.bulk))

    def as_seen(self, rows: Interactions, cap: float) -> Interactions:
        """With the values that the model is given."""
        rows = rows.without_context()
        return rows.as_ratings() if self.training.predicts_ratings else rows.capped(cap).likings()

    def rows_of(self, users: Vocabulary, evidence: sp.csr_array) -> Interactions:
        """Those values as rows, with the fit's side data."""
        feedback = "ratings" if self.training.predicts_ratings else "counts"
        columns = evidence.indices.astype(np.int32)
        rows = Interactions(
            users, self.items, entry_rows(evidence), columns, evidence.data, feedback=feedback
        )
        return self.described(rows)

    def described(self, rows: Interactions) -> Interactions:
        """With the fit's text, labels and arrays, in the layout that its model was fitted to."""
        result = self.result
        layout = (
            Layout(result.structure.columns, result.structure.span)
            if isinstance(result, FactorPosterior)
            else Layout()
        )
        return replace(
            rows,
            titles=self.titles,
            text=self._text_on_device,
            features=self._labels.get("item"),
            attributes=self._labels.get("user"),
            arrays=self.arrays,
            layout=layout,
        )

    @cached_property
    def _labels(self) -> dict[str, Labels]:
        return {side: Labels.of(cells, side) for side, cells in self.side_tables.items()}

    @cached_property
    def _text_on_device(self) -> "TextData | None":
        return None if self.text is None else self.text.on_device()

    def in_context(
        self, context: Context | None, include_seen: bool = False, hide: str | None = None
    ) -> InContext:
        """What ranks in this situation, or in none."""
        scorer = self.scorer
        hidden = self.observed
        if context is not None:
            if self.context is None:
                raise InputError(
                    "This model was fitted without context. Read the data with context= (--context)."
                )
            situation = self.context.situation(context)
            scorer = self.context.scorer_in(situation, scorer)
            hidden = self.context.seen_in(situation, hidden, hide)
        if include_seen:
            hidden = sp.csr_array(scorer.shape, dtype=bool)
        return InContext(scorer, hidden)

    def with_training(self, **changes: Json) -> Self:
        return replace(self, training=replace(self.training, **changes))


def popularity_of(observed: sp.csr_array, like_threshold: float | None) -> np.ndarray:
    """Each item's share of the users, of those who like it."""
    n_users, n_items = observed.shape
    liked = likings(observed, like_threshold)
    return np.bincount(liked.indices, minlength=n_items).astype(np.float32) / np.float32(n_users)
