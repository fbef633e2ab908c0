"""`tune`: a search of one model's settings on a validation part, within a time budget."""

import time
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tqdm import tqdm

from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_count, check_positive
from probrec.inference.options import FitOptions, check_option_names, shows_bar
from probrec.models.ensembles.search import Search, validation_parts
from probrec.models.poisson.variants import as_model


@dataclass(frozen=True)
class Tuning:
    model: Any  # with the best settings found
    metric: str
    score: float
    trials: pd.DataFrame  # the settings, score and seconds of each, best first


def tune(
    model: Any,
    data: Interactions,
    validation: Interactions | None = None,
    *,
    budget: float = 60.0,
    trials: int = 100,
    space: dict[str, Any] | None = None,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Tuning:
    """Search for the best nDCG@10 or, for a model of ratings, RMSE. Then fit `result.model` to all the data.

    Args:
        validation: By default, 15% of the rows of `data`.
        budget: Seconds. No trial begins unless one as long as the longest would end in time.
        trials: The most to run.
        space: For each setting to search, (least, most) on a log scale, or a list of values. By default
            the model's `space`, less the settings that you gave it.
        options: For `fit`.
    """
    check_interactions(data)
    check_positive("budget", budget)
    check_count("trials", trials)
    deadline, model = time.perf_counter() + budget, as_model(model).suited_to(data)
    if space is None:
        space = {
            name: x for name, x in model.space.items() if getattr(model, name) == getattr(type(model), name)
        }
    if not space or not space.keys() <= vars(model).keys():
        raise InputError(
            f"There is nothing to tune in {list(space)}. {model.name} has the settings {list(vars(model))}."
        )
    check_option_names(options)
    data = data.as_ratings() if model.predicts_ratings else data
    validation = None if validation is None else validation.rated_as(data.like_threshold)
    parts = validation_parts(data, seed) if validation is None else (data, validation)
    search = Search(
        model, parts, model.predicts_ratings, space, FitOptions(seed=seed, progress=False, **options)
    )
    for _ in tqdm(
        range(trials),
        unit="trial",
        leave=False,
        disable=not shows_bar(progress),
    ):
        search.try_next()
        if time.perf_counter() + search.longest > deadline:
            break
    metric, sign = ("rmse", -1) if model.predicts_ratings else ("ndcg@10", 1)
    table = pd.DataFrame(search.rows).sort_values("score", ascending=False, kind="stable")
    table = table.assign(score=sign * table["score"]).rename(columns={"score": metric})
    return Tuning(search.best_model, metric, sign * search.best_score, table.rename_axis("trial"))
