"""`evaluate`: a fit's scores on held-out rows."""

from collections.abc import Sequence

from probrec.api.result import Fit
from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_choice, check_count
from probrec.evaluation import protocol
from probrec.evaluation.metrics import RANKING

_AT_K = (*RANKING, "coverage")
METRICS = (*_AT_K, "auc", "log_likelihood", "mae", "rmse")
_LARGEST_K = 10_000


def evaluate(
    fit: Fit, test: Interactions, k: int = 10, *, metrics: Sequence[str] = METRICS, include_seen: bool = False
) -> dict[str, float]:
    """Metrics by name, such as "ndcg@10", followed by four counts.

    The counts are `users` scored; `unknown_users`, who are left out; `unknown_items`, which count as
    misses; and `overlap`, the test pairs left out of the ranking because they were trained on.

    Args:
        metrics: Any of `METRICS`. Leaving out "auc" saves most of the time.
        include_seen: Let lists repeat a user's training items.
    """
    check_interactions(test)
    check_count("k", k)
    if k > _LARGEST_K:
        raise InputError(f"k is limited to {_LARGEST_K:,}, not {k:,}.")
    wanted = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in wanted:
        check_choice("metric", name, METRICS)
    held_out = protocol.HeldOut.align(test, fit.users, fit.items, fit.hidden(include_seen))

    scores: dict[str, float] = {}
    if set(wanted) & set(_AT_K):
        scores |= protocol.ranking_scores(fit.device_scorer, held_out, k)
    if "auc" in wanted:
        scores["auc"] = protocol.mean_auc(fit.device_scorer, held_out)
    if "log_likelihood" in wanted:
        scores["log_likelihood"] = protocol.log_likelihood(fit.scorer, held_out)
    if {"mae", "rmse"} & set(wanted):
        scores |= protocol.errors(fit.scorer, held_out)
    return {f"{name}@{k}" if name in _AT_K else name: scores[name] for name in wanted} | held_out.tally
