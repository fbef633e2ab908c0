"""Lists as frames of raw ids."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, check_share
from probrec.serving.abilities import INTERVALS
from probrec.serving.fitted import Fitted
from probrec.serving.host_ranking import Lists
from probrec.serving.links import LinkedScorer
from probrec.serving.scorers import Scorer
from probrec.serving.uncertainty import Rates

# (user indices, item indices) → further columns of a frame of pairs
PairColumns = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


def no_columns(users: np.ndarray, items: np.ndarray) -> dict[str, np.ndarray]:
    return {}


def lists_frame(
    lists: Lists, owners: Vocabulary, items: Vocabulary, listed: str = "item", more: PairColumns = no_columns
) -> pd.DataFrame:
    """A row for each entry: its list's owner, the item under the heading `listed`, its rank and its score."""
    rows, places = np.nonzero(lists.items >= 0)
    owner_indices = lists.users[rows]
    item_indices = lists.items[rows, places]
    columns = {
        owners.role: owners.take(owner_indices),
        listed: items.take(item_indices),
        "rank": places + 1,
        "score": lists.scores[rows, places],
    }
    return pd.DataFrame(columns | more(owner_indices, item_indices), copy=False)


def joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *others = frames
    return pd.concat([first, *others], ignore_index=True) if others else first


def uncertainty_of(fitted: Fitted) -> Rates:
    return INTERVALS.of(fitted.result, fitted.training.model).uncertainty()


def check_has_posterior(fitted: Fitted, scorer: Scorer) -> None:
    """The posterior is that of the model without context."""
    if scorer is not fitted.scorer:
        raise InputError("A split model has no uncertainty within a situation. Ask without the context.")


def interval_columns(fitted: Fitted, interval: float | None) -> PairColumns:
    if interval is None:
        return no_columns
    check_share("interval", interval)
    uncertainty = uncertainty_of(fitted)
    return lambda users, items: uncertainty.spread(users, items, interval)._asdict()


def prediction_intervals(
    fitted: Fitted, interval: float | None, users: np.ndarray, items: np.ndarray
) -> dict[str, np.ndarray]:
    """Those of the scores, on the scale of the predictions. The std is scaled as the interval is."""
    columns = interval_columns(fitted, interval)(users, items)
    scorer = fitted.scorer
    if not columns or not isinstance(scorer, LinkedScorer):
        return columns
    lower, upper = (scorer.expected(users, columns[bound]) for bound in ("lower", "upper"))
    width = np.maximum(columns["upper"] - columns["lower"], np.finfo(np.float32).tiny)
    return {"std": columns["std"] * (upper - lower) / width, "lower": lower, "upper": upper}


def with_titles(fitted: Fitted, columns: PairColumns) -> PairColumns:
    if fitted.titles is None:
        raise InputError("This model has no titles. Read its data with text= (--text).")
    titles = fitted.titles.astype(str).array
    return lambda users, items: {**columns(users, items), "title": titles.take(items)}
