"""Fitting with context: once without it, and once to the parts that the items or users are cut into."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probrec.data.context import situations
from probrec.data.interactions import Interactions
from probrec.evaluation.cases import Case, by_user, cases_of, is_scored
from probrec.evaluation.validation import split_rows
from probrec.models.base import Model
from probrec.models.context.parts import cut
from probrec.serving.fitted import Fitted
from probrec.serving.situations import Situations, SituationScorer, SplitModel, find_dimension

_BLENDS = (0.0, 0.25, 0.5, 0.75, 0.95)
_BLEND_WITHOUT_EVIDENCE = 0.5
_MIN_VALIDATION_ROWS = 20


class FittedModel(NamedTuple):
    model: Model  # with its settings resolved
    fitted: Fitted


# (rows without context, whether their ids are the real ones) → their fit
FitTo = Callable[[Interactions, bool], FittedModel]


def fit_in_context(
    model: Model, data: Interactions, by: str, blend: float | None, fit_to: FitTo
) -> FittedModel:
    if blend is None:
        blend = 0.0 if by == "none" else model.context_blend
    if blend is None:
        blend = _best_blend(data, by, model.predicts_ratings, fit_to)
    return _fit_both(data, by, blend, fit_to)


def _best_blend(data: Interactions, by: str, of_ratings: bool, fit_to: FitTo) -> float:
    train, validation = split_rows(data)
    if len(validation) < _MIN_VALIDATION_ROWS or not train.likings().total:
        return _BLEND_WITHOUT_EVIDENCE
    trial = _fit_both(train, by, 0.0, fit_to).fitted
    cases = cases_of(trial, validation, include_seen=of_ratings, hide=None).by_situation
    if not of_ratings and not is_scored(cases).any():
        return _BLEND_WITHOUT_EVIDENCE

    def score(blend: float) -> float:
        blended = [_with_blend(case, blend) for case in cases]
        (sums,) = by_user(blended, ["rmse" if of_ratings else "ndcg"], [10])
        return -sums.totals.sum() if of_ratings else sums.totals.sum()

    return max(_BLENDS, key=score)


def _with_blend(case: Case, blend: float) -> Case:
    if not isinstance(case.scorer, SituationScorer):
        return case
    return case._replace(scorer=replace(case.scorer, blend=blend))


def _fit_both(data: Interactions, by: str, blend: float, fit_to: FitTo) -> FittedModel:
    context = _situations(data)
    if by not in ("none", "all", "item", "user"):
        by = find_dimension(by, context.dimensions)
    model, fitted = fit_to(data.without_context(), True)
    note = "the context is not used"
    if by != "none":
        parts = cut(data, by)
        scorer = fit_to(parts.rows_of(data), False).fitted.scorer
        split = SplitModel(by, blend, scorer, parts.patterns, parts.owners, parts.pattern_of_part)
        context = replace(context, split=split)
        note = f"context split by {by}, into {len(parts.owners):,} {parts.side}s, blend {blend:g}"
    fitted = fitted.with_training(notes=[*fitted.training.notes, note])
    return FittedModel(model, replace(fitted, context=context))


def _situations(data: Interactions) -> Situations:
    assert data.context is not None
    situation_of_row, known = situations(data.context)
    shape = len(known), data.n_users, data.n_items
    keys = np.ravel_multi_index((situation_of_row, data.user_index, data.item_index), shape)
    distinct_rows = np.array(np.unravel_index(np.unique(keys), shape), np.int32)
    return Situations(list(data.context), known, distinct_rows)
