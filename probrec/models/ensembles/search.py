"""A search of one model's settings on a validation part, for `tune` and `auto`."""

import time
from dataclasses import replace
from typing import Any

import optuna

from probrec.data.interactions import Interactions
from probrec.data.splits import Split, split
from probrec.errors import InputError, NumericalError
from probrec.evaluation.protocol import HeldOut, validation_score
from probrec.inference.options import FitOptions
from probrec.models.training import train
from probrec.serving.fitted import Fitted

VALIDATION_SHARE = 0.15
_RANDOM_TRIALS = 5


class Search:
    """Trials of one model, the first at its own settings. It keeps the best fit."""

    def __init__(
        self, model: Any, parts: Split, of_ratings: bool, space: dict[str, Any], options: FitOptions
    ) -> None:
        self.model, self.space, self.of_ratings, self.options = model, space, of_ratings, options
        self.train, validation = parts
        self.held_out = HeldOut.align(validation, self.train.users, self.train.items, self.train.matrix)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=options.seed)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce each study
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        self._ranges = {name: _distribution(values) for name, values in space.items()}
        self.rows: list[dict[str, Any]] = []
        self.best: Fitted
        self.best_model, self.best_score, self.best_seconds = model, -float("inf"), 0.0

    def try_next(self) -> None:
        trial, start = self._study.ask(self._ranges) if self.rows else None, time.perf_counter()
        model = replace(self.model, **trial.params) if trial else self.model
        try:
            result = train(model, self.train, self.options).fitted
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

    def refit(self, data: Interactions) -> Fitted:
        return train(self.best_model, data, self.options).fitted

    @property
    def longest(self) -> float:
        return max(row["seconds"] for row in self.rows)

    @property
    def spent(self) -> float:
        return sum(row["seconds"] for row in self.rows)


def validation_parts(data: Interactions, seed: int) -> Split:
    """Of whole pairs, by draws unlike those of the caller's own split."""
    merged = Interactions.from_sparse(
        data.matrix, users=data.users.ids, items=data.items.ids, feedback=data.feedback
    )
    kept = ("titles", "features", "attributes", "like_threshold", "reading")
    kept_rows, validation = split(
        replace(merged, **{name: getattr(data, name) for name in kept}),
        VALIDATION_SHARE,
        seed=seed + 1_000_003,
    )
    if not (kept_rows.likings().total and len(validation)):
        raise InputError(f"{len(merged)} pairs are too few to hold some out for validation.")
    return kept_rows, validation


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
