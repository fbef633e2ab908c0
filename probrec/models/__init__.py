"""The zoo. A model is a frozen set of settings; a generative one is also a NumPyro function."""

from dataclasses import fields
from typing import Any

from probrec.errors import check_choice
from probrec.models.auto import Auto
from probrec.models.base import Model
from probrec.models.bpr import BPR
from probrec.models.ctmp import CTMP
from probrec.models.hpf import HPF
from probrec.models.lda import LDA, PLSA, NegLDA
from probrec.models.mf import MF, Bias
from probrec.models.neighbours import EASE, ItemKNN, UserKNN
from probrec.models.pfep import PFEP
from probrec.models.popular import Popular
from probrec.models.wmf import WMF

MODELS: dict[str, type[Model]] = {
    model.name: model
    for model in (
        HPF,
        PFEP,
        CTMP,
        LDA,
        NegLDA,
        PLSA,
        WMF,
        BPR,
        EASE,
        ItemKNN,
        UserKNN,
        Popular,
        MF,
        Bias,
        Auto,
    )
}


def make_model(name: str, settings: dict[str, Any]) -> Model:
    check_choice("model", name, MODELS)
    for setting in settings:
        check_choice(f"{name} setting", setting, [known.name for known in fields(MODELS[name])])
    return MODELS[name](**settings)


__all__ = [
    "BPR",
    "CTMP",
    "EASE",
    "HPF",
    "LDA",
    "MF",
    "MODELS",
    "PFEP",
    "PLSA",
    "WMF",
    "Auto",
    "Bias",
    "ItemKNN",
    "Model",
    "NegLDA",
    "Popular",
    "UserKNN",
    "make_model",
]
