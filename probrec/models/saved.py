"""What a file of format 1 says of its model, for each family's `format1.py`."""

from typing import NamedTuple

from probrec.serving.posterior import Posterior, Structure
from probrec.serving.scorers import Scorer
from probrec.serving.training import Settings


class SavedParts(NamedTuple):
    name: str
    settings: Settings
    method: str
    scorer: Scorer
    posterior: Posterior
    structure: Structure | None
    is_subclass: bool  # the file does not say, so only the model given to `load` can
