"""Which engine fits which model."""

from collections.abc import Callable
from typing import Any

from probrec.data.interactions import Interactions
from probrec.errors import InputError
from probrec.inference.loop import Engine
from probrec.models import BPR, CTMP, HPF, LDA, MF, PFEP, PLSA, WMF, Bias, Model
from probrec.models.gaussian.mf_engine import MFSampler
from probrec.models.gaussian.wmf_engine import WMFAscent
from probrec.models.poisson.hpf_engine import HPFAscent
from probrec.models.poisson.pfep_engine import pfep_ascent
from probrec.models.poisson.variants import WithPriors
from probrec.models.topics.ctmp_engine import CTMPAscent
from probrec.models.topics.lda_engine import LDAAscent

# By exact type: a subclass may declare another model, which these updates know nothing of.
_HAND_WRITTEN: dict[type, Callable[..., Engine]] = {
    HPF: HPFAscent,
    PFEP: pfep_ascent,
    CTMP: CTMPAscent,
    LDA: LDAAscent,
    PLSA: LDAAscent,
}


def has_own_engine(model: Model) -> bool:
    return type(model) in _HAND_WRITTEN and getattr(model, "likelihood", "poisson") == "poisson"


def gaussian_engine(model: Model, data: Interactions) -> Any:
    if type(model) is BPR:
        from probrec.models.gaussian.bpr_engine import BPRAscent  # optax is slow to import

        return BPRAscent(model, data)
    engines: dict[type, Any] = {WMF: WMFAscent, MF: MFSampler, Bias: MFSampler}
    if type(model) not in engines:
        raise InputError(
            "A changed Gaussian model has no engine here. Fit it with NumPyro's own SVI or MCMC."
        )
    return engines[type(model)](model, data)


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

    from probrec.inference.svi.guided_engine import GuidedSVI, VariantSVI  # optax is slow to import

    # HPF's start leaves the scale to a variant's priors, but knows nothing of text or topics.
    base = model.base if isinstance(model, WithPriors) and not isinstance(model.base, HPF) else model
    start = _HAND_WRITTEN[type(base)](base, data) if has_own_engine(base) else None
    if guide is None:
        return VariantSVI(model, data, dropout, start=start, **options)
    if "batch_size" in options:
        raise InputError("Minibatches need the default guide, whose rows are known to belong to users.")
    return GuidedSVI(VariantSVI(model, data, dropout, start=start), guide, **options)
