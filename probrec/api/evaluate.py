"""`evaluate`: a fit's scores on held-out rows."""

from collections.abc import Sequence

import numpy as np

from probrec.api.fit import Fit
from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_choice
from probrec.evaluation.cases import (
    ERROR_METRICS,
    LIST_METRICS,
    METRICS,
    Case,
    by_user,
    cases_of,
    check_k,
    in_groups,
    is_scored,
    why_not,
)
from probrec.memory import refusing_out_of_memory
from probrec.serving.fitted import Fitted
from probrec.serving.scorers import HasCoverage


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
    fitted = fit.fitted
    whole, cases = cases_of(fitted, test, include_seen, hide)
    wanted = _default_metrics(fitted, test, cases) if metrics is None else _checked(metrics, fitted, test)

    figures = _means(cases, wanted, k)
    if isinstance(fitted.scorer, HasCoverage):
        figures["labelled"] = float(fitted.scorer.covers(*whole.values.tocoo().coords).mean())
    if by_group:
        of_lists = [metric for metric in wanted if metric in LIST_METRICS]
        for group, part in in_groups(fitted, cases).items():
            group_figures = _means(part, of_lists, k) | {"users": int(is_scored(part).sum())}
            figures |= {f"{group}/{name}": figure for name, figure in group_figures.items()}

    has_no_rows = np.diff(fitted.evidence.indptr) == 0
    return figures | {
        "users": int(is_scored(cases).sum()),
        "unknown_users": whole.left_out.unknown_users,
        "unknown_items": whole.left_out.unknown_items,
        "overlap": sum(case.held_out.left_out.overlap for case in cases),
        "cold_users": int((is_scored(cases) & has_no_rows).sum()),
    }


def _default_metrics(fitted: Fitted, test: Interactions, cases: list[Case]) -> list[str]:
    applicable = [metric for metric in METRICS if not why_not(metric, fitted, test)]
    if fitted.training.feedback == "counts":
        return [metric for metric in applicable if metric not in ERROR_METRICS]
    has_only_errors = not is_scored(cases).any() and set(ERROR_METRICS) <= set(applicable)
    return list(ERROR_METRICS) if has_only_errors else applicable


def _checked(metrics: Sequence[str], fitted: Fitted, test: Interactions) -> list[str]:
    wanted = [metrics] if isinstance(metrics, str) else list(metrics)
    for metric in wanted:
        check_choice("metric", metric, METRICS)
        reason = why_not(metric, fitted, test)
        if reason:
            raise InputError(reason)
    return wanted


def _means(cases: list[Case], metrics: list[str], k: int) -> dict[str, float]:
    return {
        f"{sums.metric}@{k}" if sums.k else sums.metric: sums.mean for sums in by_user(cases, metrics, [k])
    }
