"""The result of a file of format 1, which held a scorer and a posterior, and left the rest to the name."""

from probrec.models.gaussian import format1 as gaussian
from probrec.models.neighbours import format1 as neighbours
from probrec.models.neural import format1 as neural
from probrec.models.poisson import format1 as poisson
from probrec.models.saved import SavedParts
from probrec.models.topics import format1 as topics
from probrec.serving.results import Result

# The Poisson family takes any factorization of counts, so the topic models come before it.
_UPGRADES = topics.upgrade, poisson.upgrade, gaussian.upgrade, neighbours.upgrade, neural.upgrade
_MODELS_OF_RATINGS = ("mf", "bias", "cotrain", "cotrain-hybrid", "profile-dnn")

RENAMED_FIELDS = {("graph", "gives_ratings"): "has_ratings"}  # by kind of scorer and former name


def upgrade(saved: SavedParts) -> Result:
    for upgrade_in_family in _UPGRADES:
        result = upgrade_in_family(saved)
        if result is not None:
            return result
    return Result(saved.scorer, posterior=saved.posterior)


def predicts_ratings(saved: SavedParts) -> bool:
    return saved.name in _MODELS_OF_RATINGS or saved.settings.get("task") == "ratings"


def has_network(sites: list[str]) -> bool:
    """NumPyro names a module's weights so."""
    return any("$params" in site for site in sites)
