"""What a posterior keeps of the likelihood's arguments, so that scores and predictions need no model."""

import numpy as np

from probrec.distributions.base import ARGUMENTS
from probrec.inference.svi.analysis import ModelAnalysis, negative_factors
from probrec.serving.posterior import Gamma, Marginal, Normal, Point


def stored_argument(
    analysis: ModelAnalysis, is_signed: tuple[bool, ...], name: str, mean: np.ndarray, variance: np.ndarray
) -> Marginal:
    """Factors are the Normal with their two moments if they may be negative, and else the Gamma."""
    factor_sites = analysis.structure.factor_sites
    if name in factor_sites and is_signed[factor_sites.index(name)]:
        return Normal(mean, np.sqrt(np.maximum(variance, 0)))
    if name in factor_sites or name == analysis.argument_site("extra_weights"):
        if mean.min(initial=0) < 0:
            argument = ARGUMENTS[factor_sites.index(name)] if name in factor_sites else "extra weights"
            raise negative_factors(analysis.main.kind, argument)
        return Gamma.matching(mean, variance)
    return Point(mean)
