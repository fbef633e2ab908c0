"""Fitting negLDA. Its two halves share no site, so each is fitted alone and their results are joined."""

from dataclasses import replace
from typing import NamedTuple

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import Model, Trained
from probrec.models.engines import run_engine
from probrec.models.topics.neglda_results import Contrast, neglda_result
from probrec.serving.results import FactorPosterior


class Task(NamedTuple):
    """One half's model, and its documents."""

    model: Model
    documents: Interactions


def fit_halves(positive: Task, negative: Task | None, contrast: Contrast, options: FitOptions) -> Trained:
    """The objective and the reasons for stopping are the first half's."""
    first = run_engine(positive.model, positive.documents, options)
    if negative is None:
        return first

    # Held-out rows are likings, so they say nothing of when the second half should stop.
    options = replace(options, validation=None, chains=len(first.stopped_by))
    disliked = _factor_posterior(run_engine(negative.model, negative.documents, options))
    return replace(first, result=neglda_result(_factor_posterior(first), disliked, contrast))


def _factor_posterior(trained: Trained) -> FactorPosterior:
    assert isinstance(trained.result, FactorPosterior)
    return trained.result
