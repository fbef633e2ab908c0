"""Fitting negLDA. Its two halves share no site, so each is fitted alone and their results are joined."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import Model, Trained
from probrec.models.engines import run_engine
from probrec.models.topics.halves import NEGATIVE_PREFIX
from probrec.serving.results import CountFactors, FactorPosterior
from probrec.serving.scorers import FactorScorer


class Task(NamedTuple):
    """One half's model, and its documents."""

    model: Model
    documents: Interactions

    @property
    def lengths(self) -> np.ndarray:
        """Users × 1: what each user's scores add up to."""
        return np.maximum(self.documents.matrix.sum(axis=1), 1)[:, None]


def fit_halves(positive: Task, negative: Task | None, weight: float, options: FitOptions) -> Trained:
    """The objective and the reasons for stopping are the first half's."""
    first = run_engine(positive.model, positive.documents, options)
    liked = _factor_posterior(first)
    if negative is None:
        return replace(first, result=CountFactors(liked.scorer, liked.structure, posterior=liked.posterior))

    # Held-out rows are likings, so they say nothing of when the second half should stop.
    options = replace(options, validation=None, chains=len(first.stopped_by))
    disliked = _factor_posterior(run_engine(negative.model, negative.documents, options))
    weights = np.float32(weight) * positive.lengths / negative.lengths
    return replace(first, result=_difference(liked, disliked, weights))


def _difference(liked: FactorPosterior, disliked: FactorPosterior, weights: np.ndarray) -> FactorPosterior:
    """The sites of both halves. A user's score is the first half's, less their weight times the second's."""
    scorer = FactorScorer(
        np.hstack([liked.scorer.user_factors, -weights * disliked.scorer.user_factors]),
        np.hstack([liked.scorer.item_factors, disliked.scorer.item_factors]),
    )
    negative_sides = {NEGATIVE_PREFIX + site: side for site, side in disliked.sides.items()}
    negative_sites = {NEGATIVE_PREFIX + site: q for site, q in disliked.posterior.items()}
    structure = replace(liked.structure, sides=liked.structure.sides | negative_sides)
    return FactorPosterior(scorer, structure, posterior=liked.posterior | negative_sites)


def _factor_posterior(trained: Trained) -> FactorPosterior:
    assert isinstance(trained.result, FactorPosterior)
    return trained.result
