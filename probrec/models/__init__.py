"""The zoo. A model is a frozen set of settings; a generative one is also a NumPyro function."""

from probrec.models.base import Model
from probrec.models.ctmp import CTMP
from probrec.models.hpf import HPF
from probrec.models.pfep import PFEP
from probrec.models.popular import Popular

MODELS: dict[str, type[Model]] = {model.name: model for model in (HPF, PFEP, CTMP, Popular)}

__all__ = ["CTMP", "HPF", "MODELS", "PFEP", "Model", "Popular"]
