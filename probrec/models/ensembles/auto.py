"""The settings of the search for the best model."""

from collections.abc import Mapping
from dataclasses import dataclass

from probrec.data.interactions import Interactions
from probrec.errors import check_positive
from probrec.inference.options import FitOptions
from probrec.models.base import EngineSpec, Model, Trained
from probrec.serving.results import Result


@dataclass(frozen=True)
class Auto(Model):
    """Tunes the models that suit the data, and stacks them with weights learned on a validation part.

    Args:
        budget: Seconds, the refit included. A fit that has begun is finished.
        members: Names, in a list or joined by commas, in place of the usual choice.
    """

    name = "auto"

    budget: float = 180.0
    members: str | list[str] | None = None

    @property
    def engines(self) -> Mapping[str, EngineSpec]:
        return {"stack": EngineSpec(self._stack, is_hand_written=False)}

    @property
    def reads_low_ratings(self) -> bool:
        return True

    def _stack(self, data: Interactions, options: FitOptions) -> Trained:
        from probrec.models.ensembles.auto_engine import fit_stack  # Optuna is slow to import

        names = self.members or []
        if isinstance(names, str):
            names = names.replace(",", " ").split()
        scorer, notes = fit_stack(names, self.budget, data, options)
        return Trained(self, Result(scorer), notes=notes)

    def __post_init__(self) -> None:
        self._check(check_positive, "budget")
