"""The results of this family's files of format 1."""

from probrec.models.neural.results import Codes, ConvolvedFactors, MeanVectors, Network, Profiles
from probrec.models.saved import SavedParts
from probrec.serving.results import Result
from probrec.serving.scorers import FactorScorer

_KINDS: dict[str, type[Network]] = {
    "text-autoencoder": Codes,
    "profile-dnn": Profiles,
    "neumf": Network,
    "skip-gram": MeanVectors,
}


def upgrade(saved: SavedParts) -> Result | None:
    """None if the model is of another family."""
    if saved.name not in (*_KINDS, "convmf"):
        return None
    if saved.is_subclass:  # it may have another network
        return Network(saved.scorer, posterior=saved.posterior)
    if saved.name in _KINDS:
        return _KINDS[saved.name](saved.scorer, posterior=saved.posterior)
    if not isinstance(saved.scorer, FactorScorer):
        return None
    user_precision = saved.settings["user_regularization"]
    return ConvolvedFactors.of(saved.scorer, saved.posterior, user_precision, saved.settings["confidence"])
