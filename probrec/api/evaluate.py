"""`evaluate`: a fit's scores on held-out rows."""

from collections.abc import Sequence

import numpy as np

from probrec.api.fit import Fit
from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_choice
from probrec.evaluation.cases import (
    AT_K,
    ERRORS,
    METRICS,
    Case,
    by_user,
    cases_of,
    check_k,
    in_groups,
    users_scored,
    why_not,
)
from probrec.memory import refusing_out_of_memory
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
    whole, cases = cases_of(fit.fitted, test, include_seen, hide)
    if metrics is None:
        wanted = [name for name in METRICS if not why_not(name, fit.fitted, test)]
        if fit.training.feedback == "counts":
            wanted = [name for name in wanted if name not in ERRORS]
        elif not any(case.held_out.relevant.any() for case in cases) and set(ERRORS) <= set(wanted):
            wanted = list(ERRORS)
    else:
        wanted = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in wanted:
        check_choice("metric", name, METRICS)
        if reason := why_not(name, fit.fitted, test):
            raise InputError(reason)

    def means(cases: list[Case], names: list[str], group: str = "") -> dict[str, float]:
        found = {}
        for name, length, (total, count) in by_user(cases, names, [k]):
            mean = total.sum() / count.sum() if count.any() else np.nan
            found[group + (f"{name}@{k}" if length else name)] = float(mean ** (0.5 if name == "rmse" else 1))
        return found

    found = means(cases, wanted)
    if isinstance(fit.scorer, HasCoverage):
        found["labelled"] = float(fit.scorer.covers(*whole.values.tocoo().coords).mean())
    for group, part in in_groups(fit.fitted, cases).items() if by_group else ():
        found |= means(part, [name for name in wanted if name in AT_K], f"{group}/")
        found[f"{group}/users"] = users_scored(part)
    overlap = sum(case.held_out.tally["overlap"] for case in cases)
    is_scored = sum(case.held_out.relevant for case in cases) > 0
    cold = int(np.count_nonzero(is_scored & (np.diff(fit.fitted.evidence.indptr) == 0)))
    return found | whole.tally | {"users": users_scored(cases), "cold_users": cold, "overlap": overlap}
