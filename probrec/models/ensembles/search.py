"""A search of one model's settings on a validation part, for `tune` and `auto`."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from probrec.data.interactions import Interactions
from probrec.data.splits import Split
from probrec.errors import InputError, NumericalError
from probrec.evaluation.held_out import HeldOut
from probrec.evaluation.protocol import validation_score
from probrec.inference.options import FitOptions
from probrec.models.base import Model, SearchRange, SearchSpace
from probrec.models.training import train
from probrec.serving.fitted import Fitted
from probrec.serving.training import Settings

_RANDOM_TRIALS = 5


class Trial(NamedTuple):
    settings: Settings  # those that are searched
    score: float  # NaN if the fit failed
    seconds: float  # to fit and to score


class Candidate(NamedTuple):
    model: Model
    fitted: Fitted
    score: float
    fit_seconds: float


class Search:
    """Trials of one model, the first at its own settings. It keeps the best fit."""

    best: Candidate  # once there has been a trial

    def __init__(
        self, model: Model, parts: Split, of_ratings: bool, space: SearchSpace, options: FitOptions
    ) -> None:
        self.model = model
        self.space = space
        self.trials: list[Trial] = []
        self.scoring_seconds = 0.0  # of the last trial
        self._rows, validation = parts
        self.held_out = HeldOut.align(validation, self._rows.users, self._rows.items, self._rows.matrix)
        self._of_ratings = of_ratings
        self._options = options
        self._distributions = {name: _distribution(values) for name, values in space.items()}
        self._study = _quiet_study(options.seed)

    def try_next(self) -> None:
        if self.trials:
            self._try_suggestion()
        else:
            self._try_own_settings()

    def refit(self, data: Interactions) -> Fitted:
        return train(self.best.model, data, self._options).fitted

    @property
    def longest_seconds(self) -> float:
        return max(trial.seconds for trial in self.trials)

    @property
    def spent_seconds(self) -> float:
        return sum(trial.seconds for trial in self.trials)

    def _try_own_settings(self) -> None:
        self.best = self._evaluate(self.model)
        settings = self.trials[-1].settings
        if all(_allows(self.space[name], value) for name, value in settings.items()):
            known = optuna.create_trial(
                params=settings, distributions=self._distributions, value=self.best.score
            )
            self._study.add_trial(known)

    def _try_suggestion(self) -> None:
        suggestion = self._study.ask(self._distributions)
        model = replace(self.model, **suggestion.params)
        start = time.perf_counter()
        try:
            candidate = self._evaluate(model)
        except (InputError, NumericalError):  # such as settings that need too much memory
            self._study.tell(suggestion, state=optuna.trial.TrialState.FAIL)
            self.trials.append(Trial(suggestion.params, math.nan, time.perf_counter() - start))
            return
        self._study.tell(suggestion, candidate.score)
        if candidate.score > self.best.score:
            self.best = candidate

    def _evaluate(self, model: Model) -> Candidate:
        start = time.perf_counter()
        fitted = train(model, self._rows, self._options).fitted
        fit_seconds = time.perf_counter() - start
        score = validation_score(fitted.scorer, self.held_out, self._of_ratings)
        seconds = time.perf_counter() - start
        self.scoring_seconds = seconds - fit_seconds
        settings = {name: fitted.training.settings[name] for name in self.space}
        self.trials.append(Trial(settings, score, seconds))
        return Candidate(model, fitted, score, fit_seconds)


def _quiet_study(seed: int) -> optuna.Study:
    """Optuna would announce each study."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    return study


def _distribution(values: SearchRange) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution(values)
    if not (isinstance(values, tuple) and len(values) == 2 and 0 < values[0] <= values[1]):
        raise InputError(f"Expected a list of values, or positive (least, most), not {values!r}.")
    least, most = values
    if isinstance(least, int) and isinstance(most, int):
        return IntDistribution(least, most, log=True)
    return FloatDistribution(least, most, log=True)


def _allows(values: SearchRange, value: float | None) -> bool:
    if isinstance(values, list):
        return value in values
    least, most = values
    return value is not None and least <= value <= most
