"""The zoo. A model is a frozen set of settings; a generative one is also a NumPyro function."""

from dataclasses import fields
from typing import Any

from probrec.errors import check_choice
from probrec.models.base import Model
from probrec.models.context.split import ContextSplit
from probrec.models.ensembles.auto import Auto
from probrec.models.gaussian.bpr import BPR
from probrec.models.gaussian.mf import MF, Bias
from probrec.models.gaussian.wmf import WMF
from probrec.models.neighbours.cotraining import CoTrain, CoTrainHybrid
from probrec.models.neighbours.graph import GraphItem, GraphUser, GraphWalk
from probrec.models.neighbours.knn import EASE, ItemKNN, UserKNN
from probrec.models.neighbours.popular import Popular
from probrec.models.neural.autoencoder import TextAutoencoder
from probrec.models.neural.convmf import ConvMF
from probrec.models.neural.pairs import NeuMF, ProfileDNN
from probrec.models.neural.skipgram import SkipGram
from probrec.models.poisson.hpf import HPF
from probrec.models.poisson.pfep import PFEP
from probrec.models.topics.ctmp import CTMP
from probrec.models.topics.lda import LDA, PLSA, NegLDA

_OF_SPLIT = {"split": "by", "blend": "blend"}
_FOR_COUNTS = HPF, PFEP, CTMP, LDA, NegLDA, PLSA
_FOR_LISTS = WMF, BPR, EASE, ItemKNN, UserKNN, GraphUser, GraphItem, GraphWalk, Popular
_FOR_RATINGS = MF, Bias, CoTrain, CoTrainHybrid
_NEURAL = TextAutoencoder, ProfileDNN, NeuMF, ConvMF, SkipGram
MODELS: dict[str, type[Model]] = {
    model.name: model for model in (*_FOR_COUNTS, *_FOR_LISTS, *_FOR_RATINGS, *_NEURAL, Auto)
}


def subclass_name(model: Model) -> str | None:
    """Of a model that has a built-in one's name, but only derives from its class."""
    return None if MODELS.get(model.name, type(model)) is type(model) else type(model).__name__


def make_model(name: str, settings: dict[str, Any]) -> Model:
    """Besides the model's own settings, "split" and "blend" wrap it in a `ContextSplit`."""
    check_choice("model", name, MODELS)
    for setting in settings:
        check_choice(
            f"{name} setting", setting, [*(known.name for known in fields(MODELS[name])), *_OF_SPLIT]
        )
    model = MODELS[name](**{setting: x for setting, x in settings.items() if setting not in _OF_SPLIT})
    wrapping = {_OF_SPLIT[setting]: x for setting, x in settings.items() if setting in _OF_SPLIT}
    return ContextSplit(model, **wrapping) if wrapping else model


__all__ = ["MODELS", "ContextSplit", "Model", "make_model", *(model.__name__ for model in MODELS.values())]
