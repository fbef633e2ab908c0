"""The settings of the search for the best model."""

from dataclasses import dataclass

from probrec.errors import check_positive
from probrec.models.base import Model


@dataclass(frozen=True)
class Auto(Model):
    """Tunes the models that suit the data, and stacks them with weights learned on a validation part.

    Args:
        budget: Seconds, the refit included. A fit that has begun is finished.
        members: Names, in a list or joined by commas, in place of the usual choice.
    """

    name = "auto"
    is_iterative = False
    reads_low_ratings = True

    budget: float = 180.0
    members: str | list[str] | None = None

    def __post_init__(self) -> None:
        self._check(check_positive, "budget")
