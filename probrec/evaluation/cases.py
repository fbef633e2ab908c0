"""A fit's metrics on held-out rows, as sums by user, over the situations that the rows have."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probrec.data.context import rows_by_situation
from probrec.data.interactions import Interactions
from probrec.errors import InputError, check_count, note_unused
from probrec.evaluation import protocol
from probrec.evaluation.held_out import HeldOut
from probrec.evaluation.metrics import RANKING, coverage
from probrec.evaluation.protocol import Figures, ListHits
from probrec.serving.fitted import Fitted
from probrec.serving.scorers import Scorer

LIST_METRICS = (*RANKING, "coverage")
ERROR_METRICS = ("mae", "rmse")
METRICS = (*LIST_METRICS, "auc", "log_likelihood", *ERROR_METRICS)
MATRIX_ERRORS = {"matrix_mae": 1, "matrix_mse": 2}  # and their powers, as the autoencoder's paper has them
_MAX_K = 10_000


class Case(NamedTuple):
    """The test rows of one situation, or all of them if there is no context."""

    scorer: Scorer
    held_out: HeldOut


class Cases(NamedTuple):
    whole: HeldOut  # all the rows, whatever their context
    by_situation: list[Case]


class UserSums(NamedTuple):
    """One metric is Σ totals / Σ counts, and the RMSE the root of that. Both arrays are by user."""

    metric: str
    k: int  # 0 for a metric that has no lists
    totals: np.ndarray
    counts: np.ndarray

    @property
    def mean(self) -> float:
        if not self.counts.any():
            return np.nan
        mean = self.totals.sum() / self.counts.sum()
        return float(mean**0.5 if self.metric == "rmse" else mean)


def check_k(k: int) -> None:
    check_count("k", k)
    if k > _MAX_K:
        raise InputError(f"k is limited to {_MAX_K:,}, not {k:,}.")


def why_not(metric: str, fitted: Fitted, test: Interactions) -> str | None:
    """Why a metric says nothing of this model, if it does not."""
    training = fitted.training
    gives_counts = fitted.result.gives_rates and (fitted.context is None or test.context is None)
    if metric == "log_likelihood" and not gives_counts:
        return f"{metric} needs expected counts, which this {training.model} does not give."
    if metric not in ERROR_METRICS:
        return None
    if gives_counts and training.feedback == test.feedback == "counts":
        return None
    if not fitted.scorer.gives_ratings:
        return f"{metric} needs predicted values, and this {training.model} only ranks items."
    if training.feedback == "ratings" and not test.has_values:
        return f"{metric} needs the test rows' ratings. Name their column with value= (--value)."
    return None


def cases_of(fitted: Fitted, test: Interactions, include_seen: bool, hide: str | None) -> Cases:
    test = fitted.as_trained(test).capped(fitted.training.bulk)

    def align(rows: Interactions, context: dict[str, str] | None) -> Case:
        scorer, hidden = fitted.in_context(context, include_seen, hide)
        held_out = HeldOut.align(rows, fitted.users, fitted.items, hidden, may_be_empty=context is not None)
        return Case(scorer, replace(held_out, fallback=fitted.fallback))

    whole = align(test, None)
    if fitted.context is None or test.context is None:
        if hide == "situation":
            note_unused("hide= is unused, as the model or the test rows have no context.")
        return Cases(whole.held_out, [whole])
    by_situation = [align(test.select(rows), context) for context, rows in rows_by_situation(test.context)]
    return Cases(whole.held_out, by_situation)


def in_groups(fitted: Fitted, cases: list[Case]) -> dict[str, list[Case]]:
    """For warm, rare and cold items apart."""
    groups: dict[str, list[Case]] = {}
    for scorer, held_out in cases:
        for group, part in held_out.by_group(fitted.evidence).items():
            groups.setdefault(group, []).append(Case(scorer, part))
    return groups


def is_scored(cases: list[Case]) -> np.ndarray:
    """By user, whether they have a relevant item in any situation."""
    return np.sum([case.held_out.relevant for case in cases], axis=0) > 0


def by_user(cases: list[Case], metrics: Sequence[str], lengths: list[int]) -> Iterator[UserSums]:
    """For each metric and, if it has one, each length of the lists."""
    scoring = _Scoring(cases, max(lengths))
    for metric in metrics:
        if metric in RANKING:
            yield from (scoring.ranking(metric, k) for k in lengths)
        elif metric == "coverage":
            yield _one_figure(metric, max(lengths), scoring.coverage())
        elif metric == "log_likelihood":
            yield _one_figure(metric, 0, protocol.log_likelihood(*cases[0]))
        elif metric == "auc":
            yield scoring.user_means(metric, 0, (protocol.user_aucs(*case) for case in cases))
        elif metric in MATRIX_ERRORS:
            errors = (protocol.matrix_errors(*case, MATRIX_ERRORS[metric]) for case in cases)
            yield scoring.user_means(metric, 0, errors)
        else:
            power = 2 if metric == "rmse" else 1
            yield scoring.sums(metric, 0, (Figures(users, errors**power) for users, errors in scoring.errors))


def _one_figure(metric: str, k: int, figure: float) -> UserSums:
    return UserSums(metric, k, np.array([figure]), np.ones(1))


class _Scoring:
    """The lists and the errors are made once, for all the metrics that need them."""

    def __init__(self, cases: list[Case], longest: int) -> None:
        self._cases = cases
        self._longest = longest
        self._n_users, self._n_items = cases[0].scorer.shape

    @cached_property
    def lists(self) -> list[tuple[HeldOut, ListHits]]:
        ranked = [case for case in self._cases if case.held_out.relevant.any()]
        ranked = ranked or self._cases[:1]  # whose `users` then says why there is nothing to rank
        return [(case.held_out, protocol.list_hits(*case, self._longest)) for case in ranked]

    @cached_property
    def errors(self) -> list[Figures]:
        errors = [protocol.absolute_errors(*case) for case in self._cases]
        if not any(len(part.users) for part in errors):
            self._cases[0].held_out.check_is_unseen()
        return errors

    def ranking(self, metric: str, k: int) -> UserSums:
        figures = []
        for held_out, lists in self.lists:
            users = held_out.users
            figures.append(Figures(users, RANKING[metric](lists.hits[:, :k], held_out.relevant[users])))
        return self.user_means(metric, k, figures)

    def coverage(self) -> float:
        allowed = self._cases[0].held_out.allowed
        listed = np.concatenate([lists.items for _, lists in self.lists])
        return coverage(listed, self._n_items if allowed is None else int(allowed.sum()))

    def sums(self, metric: str, k: int, figures: Iterable[Figures]) -> UserSums:
        """Every figure weighs the same."""
        users, values = map(np.concatenate, zip(*figures, strict=True))
        totals = np.bincount(users, values, self._n_users).astype(float)
        counts = np.bincount(users, minlength=self._n_users).astype(float)
        return UserSums(metric, k, totals, counts)

    def user_means(self, metric: str, k: int, figures: Iterable[Figures]) -> UserSums:
        """Every user weighs the same, whatever their number of situations."""
        sums = self.sums(metric, k, figures)
        return UserSums(metric, k, sums.totals / np.maximum(sums.counts, 1), np.minimum(sums.counts, 1))
