"""All that it takes to write a model with an engine of its own, outside this package."""

from probrec.inference.engine import Engine, repeat
from probrec.inference.options import FitOptions
from probrec.models.base import LOOP_OPTIONS, EngineSpec, Model, Trained
from probrec.models.engines import iterate, run_engine
from probrec.serving.abilities import AddsItems, Change, Explains, FoldsIn, HasUncertainty, NewItems, Updates
from probrec.serving.histories import Histories
from probrec.serving.posterior import Dirichlet, Gamma, Normal, Point
from probrec.serving.records import Record
from probrec.serving.results import ItemWeights, Result
from probrec.serving.scorers import FactorScorer, ProductScorer, RatingScorer, Scorer
from probrec.serving.uncertainty import Rates, Ratings

__all__ = [
    "LOOP_OPTIONS",
    "AddsItems",
    "Change",
    "Dirichlet",
    "Engine",
    "EngineSpec",
    "Explains",
    "FactorScorer",
    "FitOptions",
    "FoldsIn",
    "Gamma",
    "HasUncertainty",
    "Histories",
    "ItemWeights",
    "Model",
    "NewItems",
    "Normal",
    "Point",
    "ProductScorer",
    "Rates",
    "RatingScorer",
    "Ratings",
    "Record",
    "Result",
    "Scorer",
    "Trained",
    "Updates",
    "iterate",
    "repeat",
    "run_engine",
]
