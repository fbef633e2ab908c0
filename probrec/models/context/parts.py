"""Fitting with context: cut items or users into parts, and fit the model to those as well."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from probrec.data import splits
from probrec.data.context import situations
from probrec.data.interactions import Interactions
from probrec.data.labels import Labels
from probrec.data.vocabulary import Vocabulary
from probrec.evaluation.cases import by_user, cases_of
from probrec.models.base import Model
from probrec.models.context.split import ContextSplit
from probrec.serving.fitted import Fitted
from probrec.serving.situations import ANY, Situations, SplitModel, find_dimension

_SIGNIFICANCE = 0.05
_BLENDS = (0.0, 0.25, 0.5, 0.75, 0.95)
_VALIDATION_SHARE, _VALIDATION_SEED, _FEWEST_HELD_OUT = 0.15, 1_000_003, 20


class FittedModel(NamedTuple):
    model: Model  # with its settings resolved
    fitted: Fitted


FitTo = Callable[[Interactions, bool], FittedModel]

# The patterns, each row's part, and each part's owner and pattern.
Parts = tuple[list[list[str]], np.ndarray, np.ndarray, np.ndarray]


def fit_in_context(data: Interactions, split: ContextSplit, fit_to: FitTo) -> FittedModel:
    """`fit_to` is also told whether its data has the real ids."""
    blend = split.blend
    if blend is None:
        blend = 0.0 if split.by == "none" else split.base.context_blend
    if blend is None:
        blend = _best_blend(data, split, fit_to)
    return _fit_both(data, str(split.by), blend, fit_to)


def _best_blend(data: Interactions, split: ContextSplit, fit_to: FitTo) -> float:
    train, validation = splits.split(data, _VALIDATION_SHARE, by="random", seed=_VALIDATION_SEED)
    if len(validation) < _FEWEST_HELD_OUT or not train.likings().total:
        return 0.5
    trial = _fit_both(train, str(split.by), 0.0, fit_to).fitted
    metric, sign = ("rmse", -1) if split.base.predicts_ratings else ("ndcg", 1)
    cases = cases_of(trial, validation, metric == "rmse", None)[1]
    if metric == "ndcg" and not any(case.held_out.relevant.any() for case in cases):
        return 0.5

    def score(blend: float) -> float:
        blended = [
            case if case.scorer is trial.scorer else case._replace(scorer=replace(case.scorer, blend=blend))
            for case in cases
        ]
        return sign * next(by_user(blended, [metric], [10]))[2][0].sum()

    return max(_BLENDS, key=score)


def _fit_both(data: Interactions, by: str, blend: float, fit_to: FitTo) -> FittedModel:
    assert data.context is not None
    dimensions = list(data.context)
    by = by if by in ("none", "all", "item", "user") else find_dimension(by, dimensions)
    codes, known = situations(data.context)
    rows = np.unique(
        np.ravel_multi_index(
            (codes, data.user_index, data.item_index), shape := (len(known), data.n_users, data.n_items)
        )
    )
    context = Situations(dimensions, known, np.array(np.unravel_index(rows, shape), np.int32))
    model, fitted = fit_to(data.without_context(), True)
    note = "the context is not used"
    if by != "none":
        patterns, parts, owners, pattern_of_part = (_by_test if by in ("item", "user") else _by_conditions)(
            data, by
        )
        scorer = fit_to(_in_parts(data, by == "user", parts, owners), False).fitted.scorer
        context = replace(context, split=SplitModel(by, blend, scorer, patterns, owners, pattern_of_part))
        note = f"context split by {by}, into {len(owners):,} {'users' if by == 'user' else 'items'}"
        note += f", blend {blend:g}"
    fitted = replace(fitted, context=context).with_training(notes=[*fitted.training.notes, note])
    return FittedModel(model, fitted)


def _by_conditions(data: Interactions, by: str) -> Parts:
    assert data.context is not None
    ignored = [] if by == "all" else [name for name in data.context if name != by]
    codes, patterns = situations(data.context.assign(**dict.fromkeys(ignored, ANY)))
    keys, parts = np.unique(data.item_index.astype(np.int64) * len(patterns) + codes, return_inverse=True)
    return patterns, parts, keys // len(patterns), keys % len(patterns)


def _by_test(data: Interactions, side: str) -> Parts:
    """Part n is owner n in general. One that passes Welch's test gets one more, for its best condition."""
    assert data.context is not None
    owners, size = (data.user_index, data.n_users) if side == "user" else (data.item_index, data.n_items)
    powers = pd.DataFrame(data.values.astype(float)[:, None] ** np.arange(3))
    totals, tests = powers.groupby(owners).sum(), []
    for name, cells in data.context.items():
        inside = powers.groupby([owners, cells.to_numpy(str)]).sum().rename_axis(["owner", "condition"])
        outside = totals.loc[inside.index.get_level_values("owner")].to_numpy() - inside.to_numpy()
        tests.append(
            inside.index.to_frame(index=False).assign(
                dimension=name, t=_significant_t(inside.to_numpy(), outside)
            )
        )
    best = (
        pd.concat(tests)
        .query("t > 0")
        .sort_values("t", ascending=False, kind="stable")
        .drop_duplicates("owner")
    )
    parts, patterns = owners.copy(), [[ANY] * data.context.shape[1]]
    pattern_of_part = np.zeros(size + len(best), np.int64)
    best = best.assign(part=np.arange(size, size + len(best)))
    for (dimension, condition), chosen in best.groupby(["dimension", "condition"]):
        moved = (data.context[dimension] == condition).to_numpy() & np.isin(owners, chosen["owner"])
        parts[moved] = chosen.set_index("owner")["part"].loc[owners[moved]]
        pattern_of_part[chosen["part"]] = len(patterns)
        patterns.append([condition if name == dimension else ANY for name in data.context])
    return patterns, parts, np.append(np.arange(size), best["owner"]), pattern_of_part


def _significant_t(*groups: np.ndarray) -> np.ndarray:
    """|t|, or 0. A group's columns are its count, sum and sum of squares."""
    count, total, squares = np.transpose(groups, (2, 0, 1))
    with np.errstate(all="ignore"):
        variances = np.maximum(squares - total**2 / count, 1e-9) / (count - 1) / count  # of the means
        t = np.abs(np.subtract(*(total / count))) / np.sqrt(variances.sum(0))
        freedom = variances.sum(0) ** 2 / (variances**2 / (count - 1)).sum(0)
        return np.where((count > 1).all(0) & (2 * stdtr(freedom, -t) < _SIGNIFICANCE), t, 0)


def _in_parts(data: Interactions, of_users: bool, parts: np.ndarray, owners: np.ndarray) -> Interactions:
    """Each part has its owner's text and labels."""
    ids, parts = Vocabulary(range(len(owners)), "user" if of_users else "item"), parts.astype(np.int32)
    labels, real_ids = (data.attributes, data.users.ids) if of_users else (data.features, data.items.ids)
    labels = labels and Labels(ids, labels.names, labels.rows(real_ids[owners]))
    if of_users:
        return replace(data, users=ids, user_index=parts, attributes=labels).without_context()
    titles = None if data.titles is None else data.titles.iloc[owners].set_axis(ids.ids)
    return replace(data, items=ids, item_index=parts, titles=titles, features=labels).without_context()
