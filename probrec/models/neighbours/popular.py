"""The baseline that every model should beat."""

from dataclasses import dataclass

from probrec.models.base import Model


@dataclass(frozen=True)
class Popular(Model):
    """The same list for everyone: items by their share of users."""

    name = "popular"
    is_iterative = False
