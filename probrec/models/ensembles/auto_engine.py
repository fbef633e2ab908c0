"""`auto`'s work: tune the models that suit the data, stack them, and refit, all within a budget."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice
from probrec.evaluation.held_out import HeldOut
from probrec.evaluation.protocol import validation_score
from probrec.evaluation.validation import validation_parts
from probrec.inference.options import FitOptions
from probrec.models.base import Model
from probrec.models.ensembles import stacking
from probrec.models.ensembles.scorers import StackScorer
from probrec.models.ensembles.search import Search
from probrec.models.zoo import ZOO
from probrec.serving.scorers import Scorer

# The likeliest winners come first, as a short budget never reaches the rest.
_FOR_LISTS = ("wmf", "ease", "popular", "item-knn", "user-knn", "hpf", "bpr")
_FOR_TEXT = ("pfep",)
_FOR_RATINGS = ("mf", "bias", "item-knn")
_RATINGS_SHARE = 0.3  # of the budget
_MAX_TRIALS = 20  # of one model
_MAX_ROUNDS = 6
_PAIRS_FOR_ONE_ROUND = 400_000
_FIRST_FIT_COST = 5  # a model's first fit, with its refit, may take so many times the first model's
_NEXT_FIT_COST = 3  # and a later one, so many times its own longest
_REFIT_COST = 1.3  # as a multiple of a fit without the validation part


class _Stack(NamedTuple):
    scorers: list[Scorer]  # refitted to all the rows
    weights: list[float]
    description: str


def fit_stack(
    names: Sequence[str], budget: float, data: Interactions, options: FitOptions
) -> tuple[StackScorer, list[str]]:
    """The stack of the models named, or else of those that suit the data, and notes on what it chose."""
    start = time.perf_counter()
    for_lists, for_ratings = _members(names, data)
    ratings = _Stack([], [], "")
    if for_ratings and data.feedback == "ratings" and np.ptp(data.values):
        deadline = start + _RATINGS_SHARE * budget
        ratings = _Contest(data, options, deadline, of_ratings=True).stack(for_ratings)
    lists = _Contest(data.likings().binary(), options, start + budget, of_ratings=False).stack(for_lists)

    notes = [f"lists from {lists.description}"]
    if ratings.scorers:
        notes.append(f"ratings from {ratings.description}")
    return StackScorer(lists.scorers, lists.weights, ratings.scorers, ratings.weights), notes


def _members(names: Sequence[str], data: Interactions) -> tuple[list[Model], list[Model]]:
    """Those for lists, and those for ratings."""
    if not names:
        has_text = data.titles is not None and (data.titles != "").any()
        list_names = _FOR_LISTS + _FOR_TEXT if has_text else _FOR_LISTS
        return [ZOO[name]() for name in list_names], [ZOO[name]() for name in _FOR_RATINGS]
    if "auto" in names:
        raise InputError("auto cannot be its own member.")
    for name in names:
        check_choice("model", name, ZOO)
    models = [ZOO[name]() for name in names]
    for_lists = [model for model in models if not model.predicts_ratings]
    if not for_lists:
        raise InputError("auto needs a member that makes lists, such as ease or wmf.")
    return for_lists, [model for model in models if model.predicts_ratings]


@dataclass
class _Contest:
    """The searches of one stack, which share a deadline."""

    data: Interactions
    options: FitOptions
    deadline: float
    of_ratings: bool
    searches: list[Search] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # a reason for each model

    def stack(self, models: Sequence[Model]) -> _Stack:
        with tqdm(desc="auto", unit="trial", leave=False, disable=not self.options.shows_bar) as bar:
            self._try_defaults(models, bar)
            self._tune(bar)
        self.searches.sort(key=lambda search: -search.best.score)

        learn_weights = stacking.rating_weights if self.of_ratings else stacking.ranking_weights
        all_weights = learn_weights(self._rounds())
        chosen = [search for search, weight in zip(self.searches, all_weights, strict=True) if weight]
        weights = all_weights[all_weights != 0].tolist()
        description = self._describe(chosen, weights)
        return _Stack([search.refit(self.data).scorer for search in chosen], weights, description)

    def _try_defaults(self, models: Sequence[Model], bar: tqdm) -> None:
        parts = validation_parts(self.data, self.options.seed)
        for model in models:
            if self.searches and not self._has_time(self._first_fit_seconds(model), closings=1):
                self.left_out.append(f"no time for {model.name}")
                continue
            options = FitOptions(seed=self.options.seed, chains=model.search_chains, progress=False)
            search = Search(model, parts, self.of_ratings, model.space, options)
            try:
                search.try_next()
                self.searches.append(search)
            except InputError as error:
                if len(models) == 1:
                    raise
                self.left_out.append(f"{model.name} left out: {error}")
            bar.update()
        if not self.searches:
            raise InputError("; ".join(["No member can be fitted", *self.left_out]))

    def _tune(self, bar: tqdm) -> None:
        """More trials, with the time shared out in favour of the leaders."""

        def can_go_on(search: Search) -> bool:
            has_trials_left = bool(search.space) and len(search.trials) < _MAX_TRIALS
            return has_trials_left and self._has_time(_NEXT_FIT_COST * search.longest_seconds, self._n_rounds)

        def handicapped_seconds(search: Search) -> float:
            ahead = sum(other.best.score > search.best.score for other in self.searches)
            return search.spent_seconds * (1 + ahead)

        while unfinished := list(filter(can_go_on, self.searches)):
            min(unfinished, key=handicapped_seconds).try_next()
            bar.update()

    def _rounds(self) -> list[stacking.Round]:
        """The best of each model on the first validation part and, while time allows, on others."""
        best = [search.best.fitted.scorer for search in self.searches]
        rounds = [stacking.Round(best, self.searches[0].held_out)]
        for number in range(1, self._n_rounds):
            if not self._has_time(0, closings=2):
                break
            train, validation = validation_parts(self.data, self.options.seed + number)
            held_out = HeldOut.align(validation, train.users, train.items, train.matrix)
            rounds.append(stacking.Round([search.refit(train).scorer for search in self.searches], held_out))
        return rounds

    @property
    def _n_rounds(self) -> int:
        """One validation part of small data is too noisy to learn weights from."""
        return int(np.clip(_PAIRS_FOR_ONE_ROUND // self.data.matrix.nnz, 1, _MAX_ROUNDS))

    def _first_fit_seconds(self, model: Model) -> float:
        first_trial = self.searches[0].trials[0]
        return (1 + _REFIT_COST) * model.rough_seconds(self.data) + _FIRST_FIT_COST * first_trial.seconds

    def _has_time(self, seconds: float, closings: int) -> bool:
        """For that much work, and then some closings: each fits every member again, and scores it twice."""
        closing = sum(
            _REFIT_COST * search.best.fit_seconds + 2 * search.scoring_seconds for search in self.searches
        )
        return time.perf_counter() + seconds + closings * closing < self.deadline

    def _describe(self, chosen: list[Search], weights: list[float]) -> str:
        terms = [f"{weight:.2f} × {_label(search)}" for search, weight in zip(chosen, weights, strict=True)]
        recipe = " + ".join(terms).replace("+ -", "− ")
        leader = self.searches[0]
        scorers = [search.best.fitted.scorer for search in chosen]
        score = validation_score(
            StackScorer(scorers, weights, scorers, weights), leader.held_out, self.of_ratings
        )
        metric = "RMSE" if self.of_ratings else "nDCG@10"
        figures = (
            f"validation {metric} {abs(score):.4f}, {leader.model.name} alone {abs(leader.best.score):.4f}"
        )
        return f"{recipe} ({'; '.join([figures, *self.left_out])})"


def _label(search: Search) -> str:
    settings = search.best.fitted.training.settings
    numeric = [name for name in search.space if isinstance(settings[name], int | float)]
    return " ".join([search.model.name, *(f"{name}={settings[name]:.3g}" for name in numeric)])
