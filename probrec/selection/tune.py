"""`tune`: a search of one model's settings on a validation part, within a time budget."""

import time
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tqdm import tqdm

from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_count, check_positive
from probrec.evaluation.validation import validation_parts
from probrec.inference.options import FitOptions, check_option_names, shows_bar
from probrec.models.base import Model, SearchSpace
from probrec.models.declared.variants import ModelLike, as_model
from probrec.models.ensembles.search import Search


@dataclass(frozen=True)
class Tuning:
    model: Model  # with the best settings found
    metric: str
    score: float
    trials: pd.DataFrame  # the settings, score and seconds of each, best first


def tune(
    model: ModelLike,
    data: Interactions,
    validation: Interactions | None = None,
    *,
    budget: float = 60.0,
    trials: int = 100,
    space: SearchSpace | None = None,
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
    check_option_names(options)
    deadline = time.perf_counter() + budget
    model = as_model(model).suited_to(data)
    space = _checked_space(model, space)
    if model.predicts_ratings:
        data = data.as_ratings()
    if validation is None:
        parts = validation_parts(data, seed)
    else:
        parts = data, validation.rated_as(data.like_threshold)

    fit_options = FitOptions(seed=seed, progress=False, **options)
    search = Search(model, parts, model.predicts_ratings, space, fit_options)
    for _ in tqdm(range(trials), unit="trial", leave=False, disable=not shows_bar(progress)):
        search.try_next()
        if time.perf_counter() + search.longest_seconds > deadline:
            break

    metric, sign = ("rmse", -1) if model.predicts_ratings else ("ndcg@10", 1)
    rows = [trial.settings | {"score": trial.score, "seconds": trial.seconds} for trial in search.trials]
    table = pd.DataFrame(rows).sort_values("score", ascending=False, kind="stable")
    table = table.assign(score=sign * table["score"]).rename(columns={"score": metric})
    return Tuning(search.best.model, metric, sign * search.best.score, table.rename_axis("trial"))


def _checked_space(model: Model, space: SearchSpace | None) -> SearchSpace:
    """By default the model's own, less the settings that differ from their defaults."""
    if space is None:
        untouched = [name for name in model.space if getattr(model, name) == getattr(type(model), name)]
        space = {name: model.space[name] for name in untouched}
    settings = list(vars(model))
    if not space or not set(space) <= set(settings):
        raise InputError(
            f"There is nothing to tune in {list(space)}. {model.name} has the settings {settings}."
        )
    return space
