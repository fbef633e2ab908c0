"""What all models share."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

from probrec.data.interactions import Interactions
from probrec.sparse.counts import ModelData

Data = Interactions | ModelData


@dataclass(frozen=True)
class Model:
    name: ClassVar[str]

    def resolve(self, data: Data) -> Self:
        """The same model, with every setting that was left to the data filled in."""
        return self

    def settings(self) -> dict[str, Any]:
        """What a model file records of it."""
        return asdict(self)
