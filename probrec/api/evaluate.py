"""`evaluate`: a fit's scores on held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probrec.api.result import Fit
from probrec.data.context import rows_by_situation
from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_choice, check_count, note_unused
from probrec.evaluation import protocol
from probrec.evaluation.metrics import RANKING, coverage
from probrec.evaluation.protocol import HeldOut
from probrec.memory import refusing_out_of_memory

_AT_K = (*RANKING, "coverage")
METRICS = (*_AT_K, "auc", "log_likelihood", "mae", "rmse")
MATRIX_ERRORS = {"matrix_mae": 1, "matrix_mse": 2}  # for `compare`, as the autoencoder's paper has them
_ERRORS = ("mae", "rmse")
_LARGEST_K = 10_000


class Case(NamedTuple):
    """The test rows of one situation, or all of them if there is no context."""

    scorer: Any
    held_out: HeldOut


@refusing_out_of_memory("The evaluation")
def evaluate(
    fit: Fit,
    test: Interactions,
    k: int = 10,
    *,
    metrics: Sequence[str] | None = None,
    include_seen: bool = False,
    hide: str | None = None,
    by_group: bool = False,
) -> dict[str, float]:
    """Metrics by name, such as "ndcg@10", followed by five counts.

    The counts are `users` scored; `cold_users` among them, who have no training row and get popular items;
    `unknown_users`, who are left out; `unknown_items`, which count as misses; and `overlap`, the test pairs
    left out because they were trained on. A low rating is no hit.
    With context, each (user, situation) gets a list, and figures are averaged over situations and then users.

    Args:
        metrics: Any of `METRICS`; by default all that apply. Leaving out "auc" saves most of the time.
        include_seen, hide: As for `Fit.recommend`.
        by_group: Add the lists' metrics for warm, rare and cold items apart, as in "cold/ndcg@10".
    """
    check_interactions(test)
    check_k(k)
    whole, cases = cases_of(fit, test, include_seen, hide)
    if metrics is None:
        wanted = [name for name in METRICS if not why_not(name, fit, test)]
        if fit.training.feedback == "counts":
            wanted = [name for name in wanted if name not in _ERRORS]
        elif not any(case.held_out.relevant.any() for case in cases) and set(_ERRORS) <= set(wanted):
            wanted = list(_ERRORS)
    else:
        wanted = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in wanted:
        check_choice("metric", name, METRICS)
        if reason := why_not(name, fit, test):
            raise InputError(reason)

    def means(cases: list[Case], names: list[str], group: str = "") -> dict[str, float]:
        found = {}
        for name, length, (total, count) in by_user(cases, names, [k]):
            mean = total.sum() / count.sum() if count.any() else np.nan
            found[group + (f"{name}@{k}" if length else name)] = float(mean ** (0.5 if name == "rmse" else 1))
        return found

    found = means(cases, wanted)
    if hasattr(fit.scorer, "covers"):
        found["labelled"] = float(fit.scorer.covers(*whole.values.tocoo().coords).mean())
    for group, part in in_groups(fit, cases).items() if by_group else ():
        found |= means(part, [name for name in wanted if name in _AT_K], f"{group}/")
        found[f"{group}/users"] = _users_scored(part)
    overlap = sum(case.held_out.tally["overlap"] for case in cases)
    is_scored = sum(case.held_out.relevant for case in cases) > 0
    cold = int(np.count_nonzero(is_scored & (np.diff(fit.evidence.indptr) == 0)))
    return found | whole.tally | {"users": _users_scored(cases), "cold_users": cold, "overlap": overlap}


def why_not(metric: str, fit: Fit, test: Interactions) -> str | None:
    """Why a metric says nothing of this model, if it does not."""
    has_counts = fit.has_rates and (fit.context is None or test.context is None)
    if metric == "log_likelihood" and not has_counts:
        return f"{metric} needs expected counts, which this {fit.training.model} does not give."
    if metric not in _ERRORS or (has_counts and fit.training.feedback == test.feedback == "counts"):
        return None
    if not fit.scorer.gives_ratings:
        return f"{metric} needs predicted values, and this {fit.training.model} only ranks items."
    if fit.training.feedback == "ratings" and not test.has_values:
        return f"{metric} needs the test rows' ratings. Name their column with value= (--value)."
    return None


def cases_of(
    fit: Fit, test: Interactions, include_seen: bool, hide: str | None
) -> tuple[HeldOut, list[Case]]:
    """Also all the rows as one, whatever their context."""
    test = fit.read(test).capped(fit.training.bulk)
    scorer, hidden = fit.in_context(None, include_seen)
    whole = replace(HeldOut.align(test, fit.users, fit.items, hidden), fallback=fit.fallback)
    if fit.context is None or test.context is None:
        if hide == "situation":
            note_unused("hide= is unused, as the model or the test rows have no context.")
        return whole, [Case(scorer, whole)]
    cases = []
    for context, rows in rows_by_situation(test.context):
        scorer, hidden = fit.in_context(context, include_seen, hide)
        held_out = HeldOut.align(test.select(rows), fit.users, fit.items, hidden, may_be_empty=True)
        cases.append(Case(scorer, replace(held_out, fallback=fit.fallback)))
    return whole, cases


def in_groups(fit: Fit, cases: list[Case]) -> dict[str, list[Case]]:
    groups: dict[str, list[Case]] = {}
    for case in cases:
        for group, part in case.held_out.by_group(fit.evidence).items():
            groups.setdefault(group, []).append(case._replace(held_out=part))
    return groups


def by_user(
    cases: list[Case], metrics: Sequence[str], lengths: list[int]
) -> Iterator[tuple[str, int, np.ndarray]]:
    """For each metric and length (0 if it has none): each user's sum of figures, and their number."""
    n_users, n_items = cases[0].scorer.shape

    def tally(figures: list[tuple[Any, Any]], once_a_user: bool) -> np.ndarray:
        users, values = (np.concatenate(part) for part in zip(*figures, strict=True))
        sums = np.array([np.bincount(users.astype(int), x, n_users) for x in (values, None)], float)
        return sums / np.maximum(sums[1], 1) if once_a_user else sums

    if set(_AT_K) & set(metrics):
        ranked = [case for case in cases if case.held_out.relevant.any()] or cases[:1]
        lists = [(part, *protocol.list_hits(scorer, part, max(lengths))) for scorer, part in ranked]
    if set(_ERRORS) & set(metrics):
        errors = [protocol.absolute_errors(*case) for case in cases]
        if not any(len(users) for users, _ in errors):
            cases[0].held_out.check_is_unseen()
    for name in metrics:
        if name in RANKING:
            for k in lengths:
                figures = [
                    (part.users, RANKING[name](hits[:, :k], part.relevant[part.users]))
                    for part, _, hits in lists
                ]
                yield name, k, tally(figures, True)
        elif name == "coverage":
            allowed, listed = cases[0].held_out.allowed, np.concatenate([items for _, items, _ in lists])
            share = coverage(listed, n_items if allowed is None else int(allowed.sum()))
            yield name, max(lengths), np.array([[share], [1]])
        elif name == "log_likelihood":
            yield name, 0, np.array([[protocol.log_likelihood(*cases[0])], [1]])
        elif name in MATRIX_ERRORS:
            yield name, 0, tally([protocol.matrix_errors(*case, MATRIX_ERRORS[name]) for case in cases], True)
        elif name == "auc":
            yield name, 0, tally([protocol.user_aucs(*case) for case in cases], True)
        else:
            yield name, 0, tally([(users, x ** (2 if name == "rmse" else 1)) for users, x in errors], False)


def _users_scored(cases: list[Case]) -> int:
    return int(np.count_nonzero(sum(case.held_out.relevant for case in cases)))


def check_k(k: int) -> None:
    check_count("k", k)
    if k > _LARGEST_K:
        raise InputError(f"k is limited to {_LARGEST_K:,}, not {k:,}.")
