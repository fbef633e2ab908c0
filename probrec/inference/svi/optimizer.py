"""SVI's default optimiser, for the parameters that take gradient steps."""

from collections.abc import Collection

import optax

from probrec.distributions.traces import Params

# By the parameter's role, which ends its name. A guide works in logs, so its steps can be long.
_GUIDE_RATES = {"concentration": 0.2, "mean": 0.2, "loc": 0.2, "scale": 0.05}
_WEIGHTS_RATE = 0.01
_EPOCHS_TO_HALF_RATE = 50


def default_optimizer(weight_names: Collection[str], n_batches: int = 1) -> optax.GradientTransformation:
    """Adam, with long and shrinking steps for the guide, and short ones for the model's own weights."""

    def role_of(name: str) -> str:
        if name in weight_names:
            return "weights"
        ending = name.rpartition("_")[2]
        return ending if ending in _GUIDE_RATES else "loc"

    def roles(params: Params) -> dict[str, str]:
        return {name: role_of(name) for name in params}

    def decaying_adam(rate: float) -> optax.GradientTransformation:
        steps_to_half_rate = _EPOCHS_TO_HALF_RATE * n_batches
        return optax.adam(lambda step: rate / (1 + step / steps_to_half_rate), b2=0.9)

    optimizers = {role: decaying_adam(rate) for role, rate in _GUIDE_RATES.items()}
    optimizers["weights"] = optax.adam(_WEIGHTS_RATE)
    return optax.partition(optimizers, roles)
