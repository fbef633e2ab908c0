"""The results of this family's files of format 1."""

from probrec.models.saved import SavedParts
from probrec.serving.results import Result


def upgrade(saved: SavedParts) -> Result | None:
    """None if the model is of another family."""
    return None
