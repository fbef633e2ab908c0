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
    fit: Fit,
    test: Interactions,
    k: int = 10,
    *,
    metrics: Sequence[str] | None = None,
    include_seen: bool = False,
    by_group: bool = False,
) -> dict[str, float]:
    """Metrics by name, such as "ndcg@10", followed by four counts.

    The counts are `users` scored; `unknown_users`, who are left out; `unknown_items`, which count as
    misses; and `overlap`, the test pairs left out of the ranking because they were trained on.

    Args:
        metrics: Any of `METRICS`; by default all that apply. Leaving out "auc" saves most of the time.
        include_seen: Let lists repeat a user's training items.
        by_group: Add the lists' metrics for warm, rare and cold items apart, as in "cold/ndcg@10".
    """
    check_interactions(test)
    check_k(k)
    has_rates = fit.training.model == "popular" or (fit.structure is not None and fit.has_intervals)
    known = [name for name in METRICS if has_rates or name != "log_likelihood"]
    wanted = known if metrics is None else [metrics] if isinstance(metrics, str) else list(metrics)
    for name in wanted:
        check_choice("metric", name, METRICS)
        if name not in known:
            raise InputError(f"{name} needs expected counts, which {fit.training.model} does not give.")
    test = test.read_as(fit.training.feedback)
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
    found = {f"{name}@{k}" if name in _AT_K else name: scores[name] for name in wanted}
    for group, part in held_out.by_group(fit.observed).items() if by_group else ():
        scores = protocol.ranking_scores(fit.device_scorer, part, k)
        found |= {f"{group}/{name}@{k}": scores[name] for name in wanted if name in _AT_K}
        found[f"{group}/users"] = len(part.users)
    return found | held_out.tally


def check_k(k: int) -> None:
    check_count("k", k)
    if k > _LARGEST_K:
        raise InputError(f"k is limited to {_LARGEST_K:,}, not {k:,}.")
