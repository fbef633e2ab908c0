"""The results of the files of format 1 that hold HPF, PFEP, or a variant."""

from probrec.inference.updates.gamma_prior import DEFAULT_RATE_SHAPE, GammaPrior
from probrec.models.poisson.results import GammaFactors, pfep_word_site
from probrec.models.saved import SavedParts
from probrec.serving.posterior import Draws, Gamma, Samples
from probrec.serving.results import CountFactors, Result
from probrec.serving.scorers import FactorScorer


def upgrade(saved: SavedParts) -> Result | None:
    """Any factorization of counts, so the families that have more to say of theirs must come first."""
    if saved.structure is None or not isinstance(saved.scorer, FactorScorer):
        return None
    words = pfep_word_site(saved.posterior)
    if saved.name not in ("hpf", "pfep") or not is_conjugate(saved):
        return CountFactors(saved.scorer, saved.structure, posterior=saved.posterior, words=words)

    user_prior = saved_prior(saved, "user")
    has_point_items = saved.settings.get("prior") == "normal"
    item_prior = None if has_point_items else saved_prior(saved, "item")
    return GammaFactors(
        saved.scorer, saved.structure, user_prior, item_prior, posterior=saved.posterior, words=words
    )


def is_conjugate(saved: SavedParts) -> bool:
    """Whether the built-in model's updates hold. The file names no guide, so the posterior has to tell."""
    if saved.is_subclass or saved.structure is None or saved.structure.likelihood != "poisson":
        return False
    if any(isinstance(q, Draws | Samples) for q in saved.posterior.values()):
        return False
    return all(isinstance(saved.posterior[site], Gamma) for site in saved.structure.factor_sites)


def saved_prior(saved: SavedParts, side: str) -> GammaPrior:
    """The prior of the "user" factors, or of the "item" factors."""
    rate_shape = None
    if f"{side}_rate" in saved.posterior:
        rate_shape = saved.settings.get("rate_shape", DEFAULT_RATE_SHAPE)
    return GammaPrior(saved.settings[f"{side}_shape"], saved.settings[f"mean_{side}_rate"], rate_shape)
