"""`auto`: tune the models that suit the data, stack them, and refit, all within a budget."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_choice
from probrec.evaluation.protocol import HeldOut, validation_score
from probrec.inference.options import FitOptions
from probrec.models.base import Model
from probrec.models.ensembles import stacking
from probrec.models.ensembles.scorers import StackScorer
from probrec.models.ensembles.search import Search, validation_parts
from probrec.models.zoo import ZOO

# The likeliest winners come first, as a short budget never reaches the rest.
_FOR_LISTS = ("wmf", "ease", "popular", "item-knn", "user-knn", "hpf", "bpr")
_FOR_RATINGS = ("mf", "bias", "item-knn")
_MOST_TRIALS = 20
_MOST_ROUNDS, _PAIRS_FOR_ONE_ROUND = 6, 400_000
_RATINGS_SHARE = 0.3  # of the budget
_FIRST_FIT = 5  # a model's first fit, with its refit, may take so many times the first model's
_NEXT_FIT = 3  # and a later one, so many times its own longest
_REFIT_COST = 1.3  # as a multiple of a fit without the validation part


def _member(name: str) -> Model:
    check_choice("model", name, ZOO)
    return ZOO[name]()


def fit_stack(
    names: list[str] | None, budget: float, data: Interactions, run: FitOptions
) -> tuple[StackScorer, list[str]]:
    start = time.perf_counter()
    if names and "auto" in names:
        raise InputError("auto cannot be its own member.")
    for_lists = [_member(name) for name in names or [*_FOR_LISTS, *["pfep"] * _has_text(data)]]
    for_ratings = [m for m in for_lists if m.predicts_ratings]
    for_ratings = for_ratings if names else [_member(name) for name in _FOR_RATINGS]
    predictors: list[Any] = []
    shares: list[float] = []
    notes = []
    if for_ratings and data.feedback == "ratings" and np.ptp(data.values):
        predictors, shares, note = _stack(for_ratings, data, True, start + _RATINGS_SHARE * budget, run)
        notes.append(f"ratings from {note}")
    for_lists = [m for m in for_lists if not m.predicts_ratings]
    if not for_lists:
        raise InputError("auto needs a member that makes lists, such as ease or wmf.")
    members, weights, note = _stack(for_lists, data.likings().binary(), False, start + budget, run)
    return StackScorer(members, weights, predictors, shares), [f"lists from {note}", *notes]


def _has_text(data: Interactions) -> bool:
    return data.titles is not None and bool((data.titles != "").any())


def _stack(
    models: Sequence[Any], data: Interactions, of_ratings: bool, deadline: float, run: FitOptions
) -> tuple[list[Any], list[float], str]:
    """The refitted scorers, their weights, and what was chosen in words."""
    searches, left_out = _search(models, data, of_ratings, deadline, run)
    searches.sort(key=lambda search: -search.best_score)
    scorers, held_out = [search.best.scorer for search in searches], searches[0].held_out
    rounds = [(scorers, held_out)]
    for number in range(1, _rounds(data)):
        if time.perf_counter() + 2 * _closing_seconds(searches) < deadline:
            train, validation = validation_parts(data, run.seed + number)
            others = HeldOut.align(validation, train.users, train.items, train.matrix)
            rounds.append(([search.refit(train).scorer for search in searches], others))
    weights = (stacking.rating_weights if of_ratings else stacking.ranking_weights)(rounds)
    chosen = [search for search, weight in zip(searches, weights, strict=True) if weight]
    weights = weights[weights != 0].tolist()
    scorers = [search.best.scorer for search in chosen]
    score = validation_score(StackScorer(scorers, weights, scorers, weights), held_out, of_ratings)

    recipe = " + ".join(
        f"{weight:.2f} × {_label(search)}" for search, weight in zip(chosen, weights, strict=True)
    )
    metric = "RMSE" if of_ratings else "nDCG@10"
    alone = f"{searches[0].model.name} alone {abs(searches[0].best_score):.4f}"
    note = f"{recipe.replace('+ -', '− ')} (validation {metric} {abs(score):.4f}, {alone}{''.join(left_out)})"
    return [search.refit(data).scorer for search in chosen], weights, note


def _search(
    models: Sequence[Any], data: Interactions, of_ratings: bool, deadline: float, run: FitOptions
) -> tuple[list[Search], list[str]]:
    """Each model's defaults, and then more trials, with time shared out in favour of the leaders."""
    searches: list[Search] = []
    parts, left_out = validation_parts(data, run.seed), []

    def has_time(seconds: float) -> bool:
        return time.perf_counter() + seconds + rounds * _closing_seconds(searches) < deadline

    def turn(search: Search) -> float:
        return search.spent * (1 + sum(other.best_score > search.best_score for other in searches))

    rounds = 1
    with tqdm(desc="auto", unit="trial", leave=False, disable=not run.shows_bar) as bar:
        for model in models:
            slow = (1 + _REFIT_COST) * model.rough_seconds(data)
            if searches and not has_time(slow + _FIRST_FIT * searches[0].rows[0]["seconds"]):
                left_out.append(f"; no time for {model.name}")
                continue
            options = FitOptions(seed=run.seed, chains=model.search_chains, progress=False)
            search = Search(model, parts, of_ratings, model.space, options)
            try:
                search.try_next()
                searches.append(search)
            except InputError as error:
                if len(models) == 1:
                    raise
                left_out.append(f"; {model.name} left out: {error}")
            bar.update()
        if not searches:
            raise InputError(f"No member can be fitted{''.join(left_out)}")
        rounds = _rounds(data)
        while open_ := [
            s for s in searches if s.space and len(s.rows) < _MOST_TRIALS and has_time(_NEXT_FIT * s.longest)
        ]:
            min(open_, key=turn).try_next()
            bar.update()
    return searches, left_out


def _rounds(data: Interactions) -> int:
    """One validation part of small data is too noisy to learn weights from."""
    return int(np.clip(_PAIRS_FOR_ONE_ROUND // data.matrix.nnz, 1, _MOST_ROUNDS))


def _closing_seconds(searches: Sequence[Search]) -> float:
    """To fit each member once more, and score it twice."""
    return sum(_REFIT_COST * s.best_seconds + 2 * s.scoring_seconds for s in searches)


def _label(search: Search) -> str:
    settings = search.best.training.settings
    shown = (
        f"{name}={settings[name]:.3g}" for name in search.space if isinstance(settings[name], int | float)
    )
    return " ".join([search.model.name, *shown])
