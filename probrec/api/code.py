"""What a fit has that a model file cannot hold, and the refit that needs it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.inference.options import FitOptions, Kept
from probrec.models.base import Model
from probrec.serving.abilities import Guide, TakesLocalSteps
from probrec.serving.fitted import Fitted
from probrec.serving.training import OWN_CODE, Training


@dataclass(frozen=True, eq=False)
class Code:
    """The models import JAX, so they are imported here only when one is needed."""

    model: Model | None = None  # None if it is built in, or was not given to `load`
    options: Mapping[str, object] = field(default_factory=dict)  # those of `fit` that are code, or devices

    @classmethod
    def of(cls, model: Model | None, options: FitOptions) -> Code:
        unsaved = options.kept(Kept.NAME, Kept.IN_MEMORY)
        return cls(model, {name: value for name, value in unsaved.items() if value is not None})

    def __reduce__(self) -> tuple[type[Code], tuple[Model | None]]:
        """For pickle: without the options, as an optimiser holds local functions."""
        return Code, (self.model,)

    def find_model(self, training: Training) -> Model | None:
        """The model that was given, or else the built-in one that the record names."""
        if self.model is not None:
            return self.model
        from probrec.models.registry import restore_model

        return restore_model(training, None)

    def require_model(self, training: Training, need: str) -> Model:
        model = self.find_model(training)
        if model is None:
            raise InputError(f"{need} this model's own code again: pr.load(path, model=...).")
        return model

    def local_steps(self, fitted: Fitted, need: str) -> tuple[TakesLocalSteps, Guide] | None:
        """The model and its guide, if those can serve new rows."""
        if not fitted.result.takes_local_steps:
            return None
        model = self.require_model(fitted.training, need)
        if not isinstance(model, TakesLocalSteps):
            return None
        guide = self.options.get("guide")
        if guide is None and fitted.training.options.get("guide") == OWN_CODE:
            raise _needs_again("guide", need)
        return model, guide if callable(guide) else None

    def refit(self, fitted: Fitted, data: Interactions) -> tuple[Fitted, Code]:
        """Fit all the rows anew, as the first fit did."""
        from probrec.models.context.split import ContextSplit
        from probrec.models.training import train

        training = fitted.training
        model = self.require_model(training, "An update needs")
        model = model.with_settings(**dict.fromkeys(training.left_to_data))
        values = {**training.options, **self.options}
        values["guide"] = self._guide(training)
        values["optimizer"] = self._optimizer(training)
        values["encoder"] = _encoder(fitted, data.n_items)
        options = FitOptions(**values)
        resolved, refitted = train(ContextSplit(model, training.split_by, training.blend), data, options)
        return refitted, Code.of(resolved, options)

    def _guide(self, training: Training) -> object:
        """A file holds only the guide's name, which is enough for one of NumPyro's own classes."""
        from numpyro.infer import autoguide

        guide = self.options.get("guide")
        name = training.options.get("guide")
        if guide is not None or name is None:
            return guide
        if name not in autoguide.__all__:
            raise _needs_again("guide")
        return getattr(autoguide, name)

    def _optimizer(self, training: Training) -> object:
        optimizer = self.options.get("optimizer", training.options.get("optimizer"))
        if optimizer == OWN_CODE:
            raise _needs_again("optimizer")
        return optimizer


def _needs_again(option: str, need: str = "A refit needs") -> InputError:
    return InputError(f"{need} the {option} again, in Python: pr.load(path, {option}=...).")


def _encoder(fitted: Fitted, n_items: int) -> object:
    """The fit's own or, if that was a matrix, the rows that it kept."""
    text = fitted.text
    if text is None or text.vectors is None:
        return None
    if text.encoder is not None:
        return text.encoder
    if len(text.vectors) < n_items:
        raise InputError("A refit needs the new items' vectors. Give them to add_items first.")
    return np.asarray(text.vectors)
