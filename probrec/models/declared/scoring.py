"""From the posterior of any declaration to the kind of result that its likelihood calls for."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from probrec.data.interactions import Interactions
from probrec.data.value_summary import ValueSummary
from probrec.distributions.choices import SoftmaxFactorization
from probrec.distributions.counts import COUNT_LIKELIHOODS
from probrec.errors import InputError
from probrec.models.declared.results import AnyFactors, FactorsWithExtra
from probrec.serving.links import MEAN_CURVE, SCORE_GRID, CurveScorer, RatingCurveScorer, SoftmaxScorer
from probrec.serving.posterior import Normal, Posterior, Structure
from probrec.serving.results import FactorPosterior, Result, mean_scorer
from probrec.serving.scorers import FactorScorer, RatingScorer

_PAIRS_FOR_RANGE = 10_000
_MIN_SPREAD = 0.15  # of the rows' means, as a share of one row's own uncertainty
_MAX_FALL = 0.02  # as a share of the mean's range, which allows for a mean that was found by sampling


def scored(
    posterior: Posterior,
    structure: Structure,
    data: Interactions,
    of_counts: Callable[[Posterior, Structure], FactorPosterior],
    trained: Interactions | None = None,
) -> FactorPosterior:
    """`of_counts` makes the model's own result, for positive factors whose scores are rates.

    `trained` are the fit's rows, if `data` holds other users.
    """
    if structure.likelihood in COUNT_LIKELIHOODS:
        plain = of_counts(posterior, structure)
        if structure.extra_rate is None:
            return plain
        links, sources, _ = data.side_data.links(structure.extra_rate)
        return FactorsWithExtra.of(plain, links, sources)

    posterior = dict(posterior)
    curve = posterior.pop(f"{structure.observed}.{MEAN_CURVE}", None)
    product = mean_scorer(posterior, structure)
    factors = product.user_factors, product.item_factors
    scorer = product
    ratings = (data if trained is None else trained).rating_summary or ValueSummary()
    rating_range = ratings.lowest, ratings.highest
    if curve is not None:
        means = curve.mean.mean(0)
        _check_rises(means, product)
        scorer = CurveScorer(*factors, means)
        if structure.is_observed_only:
            scorer = RatingCurveScorer(*factors, means.clip(*rating_range))
    elif structure.is_observed_only:
        scorer = RatingScorer(*factors, np.array(rating_range, np.float32))
    elif structure.likelihood == SoftmaxFactorization.kind:
        scorer = SoftmaxScorer(*factors, np.asarray(data.matrix.sum(axis=1), np.float32))

    result = AnyFactors(scorer, structure, posterior=posterior)
    if type(scorer) is CurveScorer and not result.is_signed:
        return replace(of_counts(posterior, structure), scorer=scorer)
    return result


def collapse_notes(result: Result) -> list[str]:
    """Mean-field inference can shrink every factor to nothing, above all under a learned scale."""
    for site in result.sides:
        q = result.posterior[site]
        if isinstance(q, Normal) and len(q.shape) == 3 and q.shape[2] > 1:
            spread_of_rows = q.mean.std(1).max()
            if q.shape[1] > 1 and spread_of_rows < _MIN_SPREAD * q.scale.mean():
                note = (
                    f"the rows of {site} have all become alike: try fewer factors, or a prior of fixed scale"
                )
                warnings.warn(f"In this fit, {note}.", stacklevel=1)
                return [note]
    return []


def _check_rises(means: np.ndarray, scorer: FactorScorer) -> None:
    """Lists go by the scores, so over their range a higher one must predict no less."""
    rng = np.random.default_rng(0)
    scores = scorer.pair_scores(*(rng.integers(size, size=_PAIRS_FOR_RANGE) for size in scorer.shape))
    first, last = np.searchsorted(SCORE_GRID, [scores.min(), scores.max()])
    in_range = means[first : last + 1]
    fall = (np.maximum.accumulate(in_range) - in_range).max(initial=0)
    if not np.ptp(means) or (fall and fall > _MAX_FALL * np.ptp(in_range)):
        raise InputError(
            "The family's mean does not rise with the score, so the lists would be wrong. "
            "Write it so that it does, as in `lambda score: dist.Exponential(1 / score)`."
        )
