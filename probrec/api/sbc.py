"""`sbc`: simulation-based calibration of a model and its engine."""

from typing import Protocol, Self, runtime_checkable

from probrec.api.fitting import fit
from probrec.data.interactions import Interactions
from probrec.data.model_data import ModelData
from probrec.diagnostics.sbc import Ranks, rank_truths
from probrec.errors import InputError, check_count
from probrec.models.declared.variants import ModelLike, as_model
from probrec.serving.fitted import Fitted
from probrec.serving.results import FactorPosterior


@runtime_checkable
class Generative(Protocol):
    """A NumPyro function whose settings can be fixed before there are any counts."""

    def __call__(self, data: ModelData) -> None: ...

    def resolve(self, data: ModelData) -> Self: ...


def sbc(
    model: ModelLike, users: int = 20, items: int = 15, runs: int = 40, *, seed: int = 0, **options: object
) -> Ranks:
    """Simulate from the prior, fit, and rank quantities that do not depend on the factors' order.

    Settings left to the data are fixed first, for a mean count of 1. `options` go to `fit`.
    """
    check_count("users", users)
    check_count("items", items)
    check_count("runs", runs)
    options.setdefault("progress", False)
    model = as_model(model)
    if not (isinstance(model, Generative) and issubclass(model.result_kind, FactorPosterior)):
        raise InputError(f"{model.name} has no posterior of factors, which this needs.")
    blank = ModelData(None, users, items, total=float(users * items), effective_items=float(items))
    resolved = model.resolve(blank)

    def fit_simulated(data: Interactions, seed: int) -> Fitted:
        return fit(resolved, data, seed=seed, **options).fitted

    return rank_truths(resolved, blank, fit_simulated, runs, seed)
