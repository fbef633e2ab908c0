"""Which engine fits which model."""

from collections.abc import Callable
from typing import Any

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.inference.ctmp import CTMPAscent
from probrec.inference.hpf import HPFAscent
from probrec.inference.loop import Engine
from probrec.inference.pfep import pfep_ascent
from probrec.models import CTMP, HPF, PFEP, Model
from probrec.models.text_prior import TextModel
from probrec.models.variant import WithPriors

# By exact type: a subclass may declare another model, which these updates know nothing of.
_HAND_WRITTEN: dict[type, Callable[..., Engine]] = {HPF: HPFAscent, PFEP: pfep_ascent, CTMP: CTMPAscent}


def has_own_engine(model: Model) -> bool:
    return type(model) in _HAND_WRITTEN and getattr(model, "likelihood", "poisson") == "poisson"


def choose_engine(
    model: Model, data: Interactions, method: str, dropout: float, guide: Any = None, **options: Any
) -> Engine:
    if method == "cavi":
        if not has_own_engine(model):
            raise InputError(
                "The method 'cavi' has a built-in model's priors and likelihood written into it. "
                "Fit a variant by 'svi'."
            )
        return _HAND_WRITTEN[type(model)](model, data, dropout)

    from probrec.inference.guided import GuidedSVI, VariantSVI  # optax is slow to import

    # HPF's start leaves the scale to a variant's priors, but knows nothing of text.
    base = model.base if isinstance(model, WithPriors) and isinstance(model.base, TextModel) else model
    start = _HAND_WRITTEN[type(base)](base, data) if has_own_engine(base) else None
    if guide is None:
        return VariantSVI(model, data, dropout, start=start, **options)
    if "batch_size" in options:
        raise InputError("Minibatches need the default guide, whose rows are known to belong to users.")
    return GuidedSVI(VariantSVI(model, data, dropout, start=start), guide, **options)
