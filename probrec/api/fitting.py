"""`fit`."""

from typing import Any

from probrec.api.code import Code
from probrec.api.fit import Fit
from probrec.api.signatures import takes_options
from probrec.data.interactions import Interactions
from probrec.inference.options import OPTIONS, FitOptions
from probrec.models.declared.variants import ModelLike
from probrec.models.registry import subclass_name
from probrec.models.training import train


@takes_options(FitOptions, {name: option.help for name, option in OPTIONS.items()})
def fit(model: ModelLike, data: Interactions, **options: Any) -> Fit:
    """Fit a model to interactions. An option that the model's engine does not take is refused.

    Args:
        model: One of `probrec.models`, a variant of one, a NumPyro function of the data, or your own `Model`.
    """
    checked = FitOptions(**options)
    resolved, fitted = train(model, data, checked)
    return Fit(fitted.with_training(subclass=subclass_name(resolved)), Code.of(resolved, checked))
