"""SVI's default optimiser, for the parameters that take gradient steps."""

from collections.abc import Collection

import optax

from probrec.distributions.traces import Params
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.guide import site_of

# By the parameter's role, which ends its name. A guide works in logs, so its steps can be long, but for those
# of signed factors.
_GUIDE_RATES = {
    "concentration": 0.2,
    "mean": 0.2,
    "loc": 0.2,
    "scale": 0.05,
    "signed": 0.1,
}
_WEIGHTS_RATE = 0.01
_IMITATION_RATE = 0.3
_EPOCHS_TO_HALF_RATE = 50
_MAX_GRADIENT = 1e15  # Adam squares it


def default_optimizer(
    analysis: ModelAnalysis,
    weight_names: Collection[str],
    n_batches: int = 1,
    is_signed: tuple[bool, ...] | None = None,
) -> optax.GradientTransformation:
    """Adam, with long and shrinking steps for the guide, and short ones for weights."""
    has_signed_factors = any(is_signed or analysis.is_signed)
    signed_factors = analysis.terms[analysis.structure.observed].parents if has_signed_factors else ()

    def role_of(name: str) -> str:
        if name in weight_names:
            return "weights"
        ending = name.rpartition("_")[2]
        role = ending if ending in _GUIDE_RATES else "loc"
        return "signed" if role in ("loc", "mean") and site_of(name) in signed_factors else role

    def roles(params: Params) -> dict[str, str]:
        return {name: role_of(name) for name in params}

    def decaying_adam(rate: float) -> optax.GradientTransformation:
        steps_to_half_rate = _EPOCHS_TO_HALF_RATE * n_batches
        return optax.adam(lambda step: rate / (1 + step / steps_to_half_rate), b2=0.9)

    optimizers = {role: decaying_adam(rate) for role, rate in _GUIDE_RATES.items()}
    optimizers["weights"] = optax.adam(_WEIGHTS_RATE)
    return optax.chain(optax.clip(_MAX_GRADIENT), optax.partition(optimizers, roles))


def imitation_optimizer(weight_names: Collection[str], steps: int) -> optax.GradientTransformation:
    def roles(params: Params) -> dict[str, str]:
        return {name: "weights" if name in weight_names else "guide" for name in params}

    rates = {"weights": _WEIGHTS_RATE, "guide": _IMITATION_RATE}
    optimizers = {
        role: optax.adam(optax.cosine_decay_schedule(x, steps), b2=0.9) for role, x in rates.items()
    }
    return optax.chain(optax.clip(_MAX_GRADIENT), optax.partition(optimizers, roles))
