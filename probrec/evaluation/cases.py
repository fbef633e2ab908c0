"""A fit's figures on held-out rows, by user, for each situation that the rows have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probrec.data.context import rows_by_situation
from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_count, note_unused
from probrec.evaluation import protocol
from probrec.evaluation.metrics import RANKING, coverage
from probrec.evaluation.protocol import HeldOut
from probrec.serving.fitted import Fitted
from probrec.serving.scorers import Scorer

AT_K = (*RANKING, "coverage")
METRICS = (*AT_K, "auc", "log_likelihood", "mae", "rmse")
MATRIX_ERRORS = {"matrix_mae": 1, "matrix_mse": 2}  # for `compare`, as the autoencoder's paper has them
ERRORS = ("mae", "rmse")
_LARGEST_K = 10_000


class Case(NamedTuple):
    """The test rows of one situation, or all of them if there is no context."""

    scorer: Scorer
    held_out: HeldOut


def why_not(metric: str, fit: Fitted, test: Interactions) -> str | None:
    """Why a metric says nothing of this model, if it does not."""
    has_counts = fit.result.gives_rates and (fit.context is None or test.context is None)
    if metric == "log_likelihood" and not has_counts:
        return f"{metric} needs expected counts, which this {fit.training.model} does not give."
    if metric not in ERRORS or (has_counts and fit.training.feedback == test.feedback == "counts"):
        return None
    if not fit.scorer.gives_ratings:
        return f"{metric} needs predicted values, and this {fit.training.model} only ranks items."
    if fit.training.feedback == "ratings" and not test.has_values:
        return f"{metric} needs the test rows' ratings. Name their column with value= (--value)."
    return None


def cases_of(
    fit: Fitted, test: Interactions, include_seen: bool, hide: str | None
) -> tuple[HeldOut, list[Case]]:
    """Also all the rows as one, whatever their context."""
    test = fit.as_trained(test).capped(fit.training.bulk)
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


def in_groups(fit: Fitted, cases: list[Case]) -> dict[str, list[Case]]:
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

    if set(AT_K) & set(metrics):
        ranked = [case for case in cases if case.held_out.relevant.any()] or cases[:1]
        lists = [(part, *protocol.list_hits(scorer, part, max(lengths))) for scorer, part in ranked]
    if set(ERRORS) & set(metrics):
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


def users_scored(cases: list[Case]) -> int:
    return int(np.count_nonzero(sum(case.held_out.relevant for case in cases)))


def check_k(k: int) -> None:
    check_count("k", k)
    if k > _LARGEST_K:
        raise InputError(f"k is limited to {_LARGEST_K:,}, not {k:,}.")
