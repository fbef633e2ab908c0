"""The one path of every fit: check the request, prepare the data, run the model's engine, keep the record."""

import inspect
import math
from dataclasses import replace

import numpy as np
from numpyro.infer.autoguide import AutoGuide

from probrec.data.feedback import likings
from probrec.data.interactions import Interactions, check_interactions
from probrec.data.log import Log
from probrec.data.requests import Request
from probrec.data.side_data import ATTRIBUTES, FEATURES
from probrec.distributions.traces import ModelFunction, Params
from probrec.errors import InputError
from probrec.inference.options import DEFAULT_TOLERANCE, FitOptions, Kept
from probrec.inference.sharding import asks_for_sharding, sharded, whole_matrix
from probrec.inference.svi.guide import AutoConjugate
from probrec.memory import refusing_out_of_memory
from probrec.models.base import EngineSpec, Model
from probrec.models.context.split import as_split
from probrec.models.context.split_engine import FittedModel, fit_in_context
from probrec.models.declared.base import DeclaredModel
from probrec.models.declared.variants import ModelLike, as_model
from probrec.models.engines import Choice, choose_engine, is_iterative
from probrec.serving.fitted import Fitted, popularity_of
from probrec.serving.training import OWN_CODE, Settings, Training
from probrec.sparse.processes import all_gather


@refusing_out_of_memory("The fit", "Use fewer factors or chains, or leave out rare users and items.")
def train(
    given: ModelLike, data: Interactions, options: FitOptions, engine: Choice | None = None
) -> FittedModel:
    """`engine` takes the place of the model's own."""
    check_interactions(data)
    split = as_split(given, data)
    model = _with_encoder(split.base, options)
    left_to_data = [name for name, setting in model.settings().items() if setting is None]
    if len(data):
        model = model.suited_to(data)

    data, notes = _suited(model, data)
    if options.validation is not None:
        check_interactions(options.validation)
        options = replace(options, validation=options.validation.rated_as(data.like_threshold))
    choice = engine or choose_engine(model, options)
    cap = _cap(model, data, options.bulk)
    placed = _placed(data.capped(cap), choice.spec, options)

    def fit_to(part: Interactions, has_real_ids: bool) -> FittedModel:
        validation = options.validation if has_real_ids else None
        return _fit_plain(model, part, choice, replace(options, validation=validation))

    if data.context is None:
        resolved, fitted = fit_to(placed, True)
    else:
        resolved, fitted = fit_in_context(model, placed, str(split.by), split.blend, fit_to)

    notes += _unused(model, data, options, fitted.result.side_data_read)
    fitted = fitted.with_training(
        notes=[*data.describe_cap(cap), *notes, *fitted.training.notes],
        reading=data.reading,
        bulk=1.0 if data.reading.is_binary else cap,  # for rows yet to come
        options=_recorded(options, fitted.training),
        left_to_data=left_to_data,
        split_by=split.by,
        blend=split.blend,
    )
    has_all_rows = data.matrix.nnz == fitted.observed.nnz  # one of several processes may hold only its own
    log = data.log if has_all_rows else Log.from_matrix(data.users, data.items, fitted.observed)
    arrays = {key: array for key, array in data.arrays.items() if _is_read(key, fitted.result.side_data_read)}
    return FittedModel(resolved, replace(fitted, stored_log=log, side_tables=data.side_tables, arrays=arrays))


def _fit_plain(model: Model, data: Interactions, choice: Choice, options: FitOptions) -> FittedModel:
    """A model of lists learns from the likings alone, but all of a user's rated items stay seen."""
    learns_likings = data.feedback == "ratings" and not model.predicts_ratings
    shown = data.likings() if learns_likings and not model.reads_low_ratings else data
    method = choice.method
    trained = choice.spec.train(shown, replace(options, method=method))
    training = Training(
        model=trained.model.name,
        settings=trained.model.settings(),
        method=method,
        seed=options.seed,
        dropout=options.dropout,
        objective=trained.objective,
        stopped_by=trained.stopped_by,
        updates=trained.updates,
        notes=trained.notes,
        feedback=data.feedback,
        like_threshold=data.like_threshold,
        predicts_ratings=model.predicts_ratings,
        learns_likings=learns_likings,
    )
    observed = whole_matrix(data)
    fitted = Fitted(
        users=data.users,
        items=data.items,
        observed=observed,
        result=trained.result,
        training=training,
        stored_log=data.log,
        titles=data.titles,
        text=trained.text,
        popularity=popularity_of(observed, data.like_threshold),
    )
    return FittedModel(trained.model, fitted)


def _with_encoder(model: Model, options: FitOptions) -> Model:
    if options.encoder is None:
        return model
    if "encoder" not in model.settings():
        raise InputError(f"{model.name} takes no encoder. pfep does.")
    return model.with_settings(encoder=options.encoder)


def _suited(model: Model, data: Interactions) -> tuple[Interactions, list[str]]:
    """The data as this model takes it, and a note if that is not as it was read."""
    notes = []
    if model.predicts_ratings and data.feedback == "counts" and len(data):
        data = data.as_ratings()
        notes.append("the values are taken for ratings")
    if not data.matrix.nnz:
        raise InputError("There are no rows with a value above 0 to fit.")
    if model.predicts_ratings and not np.ptp(data.values):
        raise InputError(
            f"{model.name} predicts ratings, but every value is {data.values[0]:g}. "
            "Name their column with value= (--value)."
        )
    if not model.predicts_ratings and not likings(data.matrix, data.like_threshold).nnz:
        raise InputError(
            f"No rating is a liking, as all are under {data.like_threshold:g}. "
            "Give the lowest that is with like_threshold= (--like-threshold)."
        )
    return data, notes


def _is_read(array: Request, requests: list[Request]) -> bool:
    return array in requests or (array.kind == "user" and Request("sparse rate", array.name) in requests)


def _unused(model: Model, data: Interactions, options: FitOptions, requests: list[Request]) -> list[str]:
    notes = [
        f"the {key.kind} array {key.name!r} is unused" for key in data.arrays if not _is_read(key, requests)
    ]
    if data.features is not None and "features" not in model.labels_read and FEATURES not in requests:
        notes.append("the item features are unused")
    if data.attributes is not None and "attributes" not in model.labels_read and ATTRIBUTES not in requests:
        notes.append("the user attributes are unused")
    stops_by_tolerance = is_iterative(model) and options.steps is None and options.validation is None
    if options.tolerance != DEFAULT_TOLERANCE and not stops_by_tolerance:
        notes.append("tolerance= is unused")
    if options.bulk not in (None, math.inf) and data.feedback == "ratings":
        notes.append("bulk= is unused, as ratings have no cap")
    return notes


def _cap(model: Model, data: Interactions, bulk: float | None) -> float:
    """The most that one pair's count may be. Several processes agree on it."""
    if data.feedback == "ratings":
        return math.inf
    cap = float(all_gather(float(bulk or data.bulk_limit)).max())
    if bulk is None and data.describe_cap(cap) and model.keeps_counts(data):
        return math.inf
    return cap


def _placed(data: Interactions, spec: EngineSpec, options: FitOptions) -> Interactions:
    if spec.shards and options.batch_size is None and data.context is None:
        return sharded(data, options)
    if asks_for_sharding(options):
        raise InputError(
            "Several devices and streaming are for hpf, pfep, ctmp, lda, plsa, wmf and variants, "
            "without context, minibatches or NUTS."
        )
    return data


def _recorded(options: FitOptions, training: Training) -> Settings:
    """The options as a model file holds them, for a refit."""
    recorded = options.kept(Kept.VALUE)
    if options.validation is not None:  # a refit takes as many steps, as it may train on the held-out rows
        recorded["steps"] = max(1, training.mean_steps)
    for name, code in options.kept(Kept.NAME).items():
        if code is not None:
            recorded[name] = _name_of(code)
    return recorded


def _name_of(code: object) -> str:
    """Only a name, or one of NumPyro's own classes, can be made again from text."""
    if isinstance(code, str):
        return code
    if inspect.isclass(code) and code.__module__.startswith("numpyro."):
        return code.__name__
    if isinstance(code, AutoGuide | AutoConjugate):
        return f"{OWN_CODE} {type(code).__name__}"
    return OWN_CODE


def from_svi(given: ModelLike, guide: ModelFunction, params: Params, data: Interactions) -> FittedModel:
    """The loop saw `data.counts` as they are, so they are neither capped nor turned into likings."""
    check_interactions(data)
    model = as_model(given).suited_to(data)
    if not isinstance(model, DeclaredModel):
        raise InputError(
            f"{model.name} declares no factorization, so SVI's parameters cannot be a fit of it."
        )
    if data.feedback == "ratings" and not model.predicts_ratings:
        latest = data.without_context().select(data.is_latest_of_pair())
        data = replace(latest, feedback="counts", reading=replace(data.reading, feedback="counts"))
    spec = EngineSpec(lambda rows, _: model.from_params(rows, guide, params))
    return train(model, data, FitOptions(guide=guide, bulk=math.inf), Choice("svi", spec))
