"""The results of the files of format 1 that hold a topic model."""

from probrec.models.poisson.format1 import is_conjugate, saved_prior
from probrec.models.poisson.results import GammaFactors
from probrec.models.saved import SavedParts
from probrec.models.topics.neglda_results import Contrast, ContrastedTopics
from probrec.models.topics.results import CTMP_WORDS, DirichletTopics, PointTopics
from probrec.serving.results import CountFactors, FactorPosterior, Result
from probrec.serving.scorers import FactorScorer


def upgrade(saved: SavedParts) -> Result | None:
    """None if the model is of another family, or has no more abilities than any factorization of counts."""
    scorer = saved.scorer
    structure = saved.structure
    posterior = saved.posterior
    settings = saved.settings
    if structure is None or not isinstance(scorer, FactorScorer):
        return None

    if saved.name == "neglda" and settings["weight"]:
        if not is_conjugate(saved):
            return FactorPosterior(scorer, structure, posterior=posterior)
        contrast = Contrast(settings["weight"], settings["negatives"])
        return ContrastedTopics(
            scorer, structure, settings["alpha"], settings["eta"], contrast, posterior=posterior
        )
    if saved.name in ("lda", "neglda") and is_conjugate(saved):
        return DirichletTopics(scorer, structure, settings["alpha"], settings["eta"], posterior=posterior)
    if saved.name == "plsa" and is_conjugate(saved):
        return PointTopics(scorer, structure, posterior=posterior)
    if saved.name == "ctmp" and is_conjugate(saved):
        user_prior = saved_prior(saved, "user")
        return GammaFactors(scorer, structure, user_prior, None, posterior=posterior, words=CTMP_WORDS)
    if "ctmp" in (saved.name, settings.get("base")):
        return CountFactors(scorer, structure, posterior=posterior, words=CTMP_WORDS)
    return None
