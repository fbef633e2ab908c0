"""The results of this family's files of format 1."""

from probrec.models.gaussian.bpr_results import PreferenceFactors
from probrec.models.gaussian.results import mf_result, wmf_result
from probrec.models.saved import SavedParts
from probrec.serving.results import Result
from probrec.serving.scorers import FactorScorer


def upgrade(saved: SavedParts) -> Result | None:
    """None if the model is of another family. No subclass of these models was ever fitted."""
    name, settings, _, scorer, posterior, *_ = saved
    if not isinstance(scorer, FactorScorer):
        return None
    match name:
        case "bpr":
            return PreferenceFactors(scorer, settings["regularization"], posterior=posterior)
        case "wmf":
            return wmf_result(posterior, settings["regularization"], settings["confidence"], scorer)
        case "mf":
            return mf_result(posterior, settings["regularization"], settings["bias_regularization"], scorer)
        case "bias":
            return mf_result(posterior, settings["regularization"], settings["regularization"], scorer)
    return None
