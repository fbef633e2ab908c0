"""The methods of `Fit` that say what it has learned, and why it scores as it does."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api.fields import mean_scorer
from probrec.api.folding import folder_of
from probrec.api.listing import Listing, joined
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, check_count, note_unused
from probrec.models import EASE, GraphItem, ItemKNN
from probrec.models.gaussian.results import RidgeFolder
from probrec.serving.host_scorers import ProductScorer
from probrec.serving.ranking import top_lists
from probrec.serving.scorers import FactorScorer, Scorer
from probrec.sparse.csr import as_ones


@dataclass(frozen=True)
class Explanation:
    """Two accounts of one score, largest part first. Each adds up to it, or is None if the model has none.

    In `items`, a last row with no item holds what the prior and the biases give.
    """

    score: float
    factors: pd.DataFrame | None  # factor, contribution
    items: pd.DataFrame | None  # item, value, contribution, and any title

    def __repr__(self) -> str:
        return "\n".join(
            [f"score {self.score:.4g}", *(repr(x) for x in (self.items, self.factors) if x is not None)]
        )


class Explaining(Listing):
    def explain(self, user: Any, item: Any) -> Explanation:
        """What each factor, and each of the user's training items, adds to the score of their list."""
        (row,), (column,) = self.users.indices([user]), self.items.indices([item])
        if self.fallback is not None and self.fallback.is_cold[row]:
            share = float(self.fallback.popularity[column])
            return Explanation(
                share, None, pd.DataFrame({"item": [None], "value": np.nan, "contribution": share})
            )
        score, history = float(self.scorer.scores(np.array([row]))[0, column]), self.evidence[[row]]
        factors, items = None, None
        if isinstance(self.scorer, FactorScorer):
            parts = pd.Series(
                self.scorer.user_factors[row] * self.scorer.item_factors[column], name="contribution"
            )
            factors = parts.sort_values(ascending=False).rename_axis("factor").reset_index()
        if (parts := self._by_past_item(row, column, history)) is not None:
            columns = {
                "item": self.items.ids[history.indices].astype(object),
                "value": history.data,
                "contribution": parts,
            }
            items = pd.DataFrame(
                columns | ({} if self.titles is None else {"title": self.titles.array[history.indices]})
            )
            rest = pd.DataFrame({"contribution": [score - parts.sum(dtype=float)]})
            items = pd.concat([items.sort_values("contribution", ascending=False), rest], ignore_index=True)
        if factors is None and items is None:
            raise InputError(f"The score of {self.training.model} is no sum over factors or past items.")
        return Explanation(score, factors, items)

    def _by_past_item(self, row: int, column: int, history: sp.csr_array) -> Any:
        items, values, folder = history.indices, history.data, folder_of(self)
        if self.structure and self.has_intervals:
            theta, beta = (self.posterior[site] for site in self.structure.factor_sites)
            theta, past, target = theta.rows([row]).mean, beta.rows(items).mean, beta.rows([column]).mean
            counts = theta * past * (values / (theta * past).sum(2))[..., None]
            shares = counts / (counts.sum(1, keepdims=True) + (folder.prior_shape if folder else 1e-30))
            return (shares * theta * target).sum(2).mean(0)
        if isinstance(folder, RidgeFolder):
            return np.mean([ridge.contributions(items, values, column) for ridge in folder.of_users], axis=0)
        if isinstance(self.model, EASE | ItemKNN | GraphItem) and getattr(self.model, "rule", "") != "thesis":
            one_each = sp.csr_array((values, items, np.arange(len(items) + 1)), (len(items), len(self.items)))
            return self._fold(one_each, False)[0].scores(np.arange(len(items)))[:, column]
        return None

    def vectors(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The users' and the items' vectors, indexed by id. Their inner product is the score."""
        if not isinstance(self.scorer, FactorScorer):
            raise InputError(
                f"The score of {self.training.model} is no product of vectors. That of wmf or hpf is."
            )
        users, items = (
            pd.DataFrame(x, side.ids.rename(side.role), copy=True).add_prefix("f")
            for side, x in ((self.users, self.scorer.user_factors), (self.items, self.scorer.item_factors))
        )
        return users, items

    def similar_items(self, items: Any, n: int = 10) -> pd.DataFrame:
        """The items with like factors (or else like users), as a frame of item, similar, rank and score."""
        check_count("n", n)
        itself = sp.eye_array(len(self.items), dtype=bool, format="csr")
        rows, is_described = self.items.indices(items), None
        has_neural_prior = self.structure and any("$params" in site for site in self.posterior)
        if self.text is None and not has_neural_prior:  # the items that have no rows would all be alike
            is_described = np.bincount(self.evidence.indices, minlength=len(self.items)) > 0
            if blank := np.count_nonzero(~is_described[rows]):
                note_unused(f"{blank:,} of these items have no rows, so none is known to be like them.")
            rows = rows[is_described[rows]]
        chunks = top_lists(self._similarity, rows, n, itself, is_described)
        frames = (self._frame(lists, self.items, "similar") for lists in chunks)
        return joined(frames)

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
        frame = pd.concat(self._frame(lists, Vocabulary(range(width), "factor"), "item") for lists in chunks)
        chain, frame["factor"] = divmod(frame["factor"], width // chains)
        frame.insert(0, "chain", chain)
        return frame.reset_index(drop=True)

    @cached_property
    def _similarity(self) -> Scorer:
        if self._factors:
            return self._factors.similarity()
        used = as_ones(self.evidence)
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
