"""What the models of this family share: each is computed in one go."""

from collections.abc import Mapping
from dataclasses import dataclass

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, Model, Trained


@dataclass(frozen=True)
class DirectModel(Model):
    """A model with no generative story. A subclass has no declaration to change, so it keeps the engine."""

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"direct": EngineSpec(self.compute, is_hand_written=False)}

    def compute(self, data: Interactions, options: FitOptions) -> Trained:
        raise NotImplementedError
