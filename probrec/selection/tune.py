"""`tune`: a search of one model's settings on a validation part, within a time budget."""

import time
from dataclasses import dataclass, replace
from typing import Any

import optuna
import pandas as pd
from tqdm import tqdm

from probrec.api.fitting import as_model, check_fit_options, fit, shows_bar
from probrec.api.result import Fit
from probrec.data.interactions import Interactions, check_interactions
from probrec.data.splits import Split, split
from probrec.errors import InputError, NumericalError, check_count, check_positive
from probrec.evaluation.protocol import HeldOut, validation_score

VALIDATION_SHARE = 0.15
_RANDOM_TRIALS = 5


@dataclass(frozen=True)
class Tuning:
    model: Any  # with the best settings found
    metric: str
    score: float
    trials: pd.DataFrame  # the settings, score and seconds of each, best first


class Search:
    """Trials of one model, the first at its own settings. It keeps the best fit."""

    def __init__(
        self, model: Any, parts: Split, of_ratings: bool, space: dict[str, Any], **options: Any
    ) -> None:
        self.model, self.space, self.of_ratings, self.options = model, space, of_ratings, options
        self.train, validation = parts
        self.held_out = HeldOut.align(validation, self.train.users, self.train.items, self.train.matrix)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=options["seed"])
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce each study
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        self._ranges = {name: _distribution(values) for name, values in space.items()}
        self.rows: list[dict[str, Any]] = []
        self.best: Fit
        self.best_model, self.best_score, self.best_seconds = model, -float("inf"), 0.0

    def try_next(self) -> None:
        trial, start = self._study.ask(self._ranges) if self.rows else None, time.perf_counter()
        model = replace(self.model, **trial.params) if trial else self.model
        try:
            result = fit(model, self.train, progress=False, **self.options)
            seconds = time.perf_counter() - start
            score = validation_score(result.scorer, self.held_out, self.of_ratings)
        except (InputError, NumericalError):  # such as settings that need too much memory
            if trial is None:
                raise
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
            self.rows.append(trial.params | {"score": float("nan"), "seconds": time.perf_counter() - start})
            return
        self.scoring_seconds = time.perf_counter() - start - seconds
        settings = {name: result.training.settings[name] for name in self.space}
        if trial:
            self._study.tell(trial, score)
        elif all(_allows(self.space[name], value) for name, value in settings.items()):
            self._study.add_trial(
                optuna.create_trial(params=settings, distributions=self._ranges, value=score)
            )
        self.rows.append(settings | {"score": score, "seconds": time.perf_counter() - start})
        if score > self.best_score:
            self.best, self.best_model, self.best_score, self.best_seconds = result, model, score, seconds

    def refit(self, data: Interactions) -> Fit:
        return fit(self.best_model, data, progress=False, **self.options)

    @property
    def longest(self) -> float:
        return max(row["seconds"] for row in self.rows)

    @property
    def spent(self) -> float:
        return sum(row["seconds"] for row in self.rows)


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
    check_fit_options(options)
    data = data.as_ratings() if model.predicts_ratings else data
    validation = None if validation is None else validation.rated_as(data.like_threshold)
    parts = validation_parts(data, seed) if validation is None else (data, validation)
    search = Search(model, parts, model.predicts_ratings, space, seed=seed, **options)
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


def validation_parts(data: Interactions, seed: int) -> Split:
    """Of whole pairs, by draws unlike those of the caller's own split."""
    merged = Interactions.from_sparse(
        data.matrix, users=data.users.ids, items=data.items.ids, feedback=data.feedback
    )
    kept = ("titles", "features", "attributes", "like_threshold", "reading")
    train, validation = split(
        replace(merged, **{name: getattr(data, name) for name in kept}),
        VALIDATION_SHARE,
        seed=seed + 1_000_003,
    )
    if not (train.likings().total and len(validation)):
        raise InputError(f"{len(merged)} pairs are too few to hold some out for validation.")
    return train, validation


def _distribution(values: Any) -> optuna.distributions.BaseDistribution:
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(values)
    if not (isinstance(values, tuple) and len(values) == 2 and 0 < values[0] <= values[1]):
        raise InputError(f"Expected a list of values, or positive (least, most), not {values!r}.")
    if isinstance(values[0], int) and isinstance(values[1], int):
        return optuna.distributions.IntDistribution(*values, log=True)
    return optuna.distributions.FloatDistribution(*values, log=True)


def _allows(values: Any, value: Any) -> bool:
    return (
        value in values if isinstance(values, list) else value is not None and values[0] <= value <= values[1]
    )
