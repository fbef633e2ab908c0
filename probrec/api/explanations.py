"""Why a user's score of an item is what it is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probrec.data.vocabulary import Id
from probrec.serving.abilities import EXPLANATIONS
from probrec.serving.fitted import Fitted
from probrec.serving.scorers import FactorScorer


@dataclass(frozen=True)
class Explanation:
    """Two accounts of one score, largest part first. Each adds up to it, or is None if the model has none.

    In `items`, a last row with no item holds what the prior and the biases give.
    """

    score: float
    factors: pd.DataFrame | None  # factor, contribution
    items: pd.DataFrame | None  # item, value, contribution, and any title

    def __repr__(self) -> str:
        accounts = [repr(account) for account in (self.items, self.factors) if account is not None]
        return "\n".join([f"score {self.score:.4g}", *accounts])


def explain(fitted: Fitted, user_id: Id, item_id: Id) -> Explanation:
    (user,) = fitted.users.indices([user_id])
    (item,) = fitted.items.indices([item_id])
    if fitted.fallback is not None and fitted.fallback.is_cold[user]:
        share = float(fitted.fallback.popularity[item])
        return Explanation(
            share, None, pd.DataFrame({"item": [None], "value": np.nan, "contribution": share})
        )

    score = float(fitted.scorer.scores(np.array([user]))[0, item])
    by_factor = _by_factor(fitted, user, item)
    by_past_item = _by_past_item(fitted, user, item, score)
    if by_factor is None and by_past_item is None:
        raise EXPLANATIONS.refused(fitted.training.model)
    return Explanation(score, by_factor, by_past_item)


def _by_factor(fitted: Fitted, user: int, item: int) -> pd.DataFrame | None:
    scorer = fitted.scorer
    if not isinstance(scorer, FactorScorer):
        return None
    contributions = pd.Series(scorer.user_factors[user] * scorer.item_factors[item], name="contribution")
    return contributions.sort_values(ascending=False).rename_axis("factor").reset_index()


def _by_past_item(fitted: Fitted, user: int, item: int, score: float) -> pd.DataFrame | None:
    result = fitted.result
    if not EXPLANATIONS.held_by(result):
        return None
    history = fitted.evidence[[user]]
    contributions = result.explain(user, history, item)
    columns = {
        "item": fitted.items.ids[history.indices].astype(object),
        "value": history.data,
        "contribution": contributions,
    }
    if fitted.titles is not None:
        columns["title"] = fitted.titles.array[history.indices]
    past_items = pd.DataFrame(columns).sort_values("contribution", ascending=False)
    rest = pd.DataFrame({"contribution": [score - contributions.sum(dtype=float)]})
    return pd.concat([past_items, rest], ignore_index=True)
