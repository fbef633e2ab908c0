"""`fit`: check the request, and hand it to the fitter of the model's kind."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probrec.api.fields import popularity_of
from probrec.api.fitters import Run, fit_counts, fit_directly, fit_gaussian, fit_neglda, whole_matrix
from probrec.api.result import Fit
from probrec.data.feedback import likings
from probrec.data.interactions import Interactions, check_interactions
from probrec.data.log import Log
from probrec.errors import InputError, check_choice, check_count, check_positive, check_share
from probrec.files import FilePath
from probrec.inference.sharding import placement_for, spread
from probrec.memory import refusing_out_of_memory
from probrec.models import BPR, MF, WMF, Auto, Bias, ContextSplit, Model, NegLDA, subclass_name
from probrec.models.context.parts import fit_in_context
from probrec.models.neural.base import Neural
from probrec.models.poisson.variants import Variant
from probrec.sparse.processes import all_gather

_TOLERANCE = 3e-4


@refusing_out_of_memory("The fit", "Use fewer factors or chains, or leave out rare users and items.")
def fit(
    model: Model | Callable[..., Any],
    data: Interactions,
    *,
    method: str | None = None,
    chains: int | None = None,
    steps: int | None = None,
    dropout: float = 0.0,
    validation: Interactions | None = None,
    tolerance: float = _TOLERANCE,
    batch_size: int | None = None,
    guide: Any = None,
    optimizer: Any = None,
    encoder: Any = None,
    bulk: float | None = None,
    checkpoint: FilePath | None = None,
    devices: Any = None,
    stream: bool | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Fit:
    """Fit a model to interactions.

    Args:
        model: One of `probrec.models`, a variant of one, or a NumPyro function of the data.
        method: "cavi" is hand-written coordinate ascent, the default where it exists; "svi" fits any model;
            "nuts" samples small ones, with `steps` draws a chain.
        chains: Independent starts, whose scores are averaged. By default 8 for Poisson and topic
            models, fewer on large data, and 1 for the others.
        steps: Steps after the start. By default, until the ELBO gains less than `tolerance` of itself a step.
        dropout: The share of the non-zeros that each step leaves out.
        validation: Held-out rows. Each chain then stops when its nDCG@10 on them does, and keeps its best.
        batch_size: The most users in a minibatch of SVI. A step is then one pass over all the batches.
        guide: For SVI: an autoguide, its class, or a function of the data.
        optimizer: An optax or NumPyro optimiser, for the sites that SVI gives gradient steps.
        encoder: For a text model, the same as its own setting.
        bulk: The most that one pair's count may be; `math.inf` for no cap. By default `data.bulk_limit`.
        checkpoint: A folder that keeps each chain's progress. The same call again goes on from there.
        devices: Share the users out among "all" of JAX's devices, a number of them, or a list.
        stream: Keep the data on the host. By default, if it would fill half of the devices' memory.
        progress: Show a bar on standard error. By default, if that is a terminal.
    """
    check_interactions(data)
    if not isinstance(split := as_model(model), ContextSplit):
        split = ContextSplit(split, "all" if split.uses_context and data.context is not None else "none")
    if data.context is None and split.by != "none":
        raise InputError("Splitting needs data with context. Name its columns with context= (--context).")
    model = as_model(split.model)
    for name, count in (("chains", chains), ("steps", steps), ("batch_size", batch_size)):
        if count is not None:
            check_count(name, count)
    check_count("seed", seed, least=0)
    check_share("dropout", dropout)
    check_positive("tolerance", tolerance)

    if bulk != math.inf:
        check_positive("bulk", 1 if bulk is None else bulk)
    if encoder is not None:
        if "encoder" not in model.settings():
            raise InputError(f"{model.name} takes no encoder. pfep does.")
        model = model.with_settings(encoder=encoder)
    left_to_data = [name for name, setting in model.settings().items() if setting is None]
    model = model.suited_to(data) if len(data) else model
    data, notes = _suited(model, data)
    if validation is not None:
        check_interactions(validation)
        validation = validation.rated_as(data.like_threshold)
    if tolerance != _TOLERANCE and (steps or validation is not None or not model.is_iterative):
        notes.append("tolerance= is unused")
    if bulk not in (None, math.inf) and data.feedback == "ratings":
        notes.append("bulk= is unused, as ratings have no cap")

    for_svi = {"batch_size": batch_size, "guide": guide, "optimizer": optimizer}
    for_svi = {name: value for name, value in for_svi.items() if value is not None}
    run = Run(
        method, chains, steps, dropout, validation, tolerance, for_svi, seed, shows_bar(progress), checkpoint
    )
    limit = _cap(model, data, bulk)
    placed = _placed(model, data.capped(limit), run, devices, stream)
    result = _fit_checked(model, replace(split, model=model), placed, run)

    if validation is not None:  # a refit takes as many steps, as its rows may include the held-out ones
        steps = max(1, round(np.mean([len(trace) for trace in result.training.elbo])))
    options = {"method": method, "chains": chains, "steps": steps, "dropout": dropout, "seed": seed}
    options |= {"tolerance": tolerance, "batch_size": batch_size, "bulk": bulk}
    options |= {name: _name_of(for_svi[name]) for name in ("guide", "optimizer") if name in for_svi}
    unsaved = {"guide": guide, "optimizer": optimizer, "devices": devices, "stream": stream}
    training = replace(
        result.training,
        notes=[*data.describe_cap(limit), *notes, *result.training.notes],
        reading=data.reading,
        bulk=1.0 if data.reading.is_binary else limit,  # for rows yet to come
        options=options,
        left_to_data=left_to_data,
        split=[split.by, split.blend],
        subclass=subclass_name(model),
    )
    is_whole = data.matrix.nnz == result.observed.nnz  # one of several processes may hold only its own rows
    return replace(
        result,
        training=training,
        stored_log=data.log if is_whole else Log.from_matrix(data.users, data.items, result.observed),
        side_tables=data.side_tables,
        unsaved={name: x for name, x in unsaved.items() if x is not None},
    )


def _suited(model: Model, data: Interactions) -> tuple[Interactions, list[str]]:
    """The data as this model takes it, and notes on what it leaves unused."""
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
    if not (model.predicts_ratings or likings(data.matrix, data.like_threshold).nnz):
        raise InputError(
            f"No rating is a liking, as all are under {data.like_threshold:g}. "
            "Give the lowest that is with like_threshold= (--like-threshold)."
        )
    for name, owners in (("features", "item"), ("attributes", "user")):
        if getattr(data, name) is not None and name not in model.labels_read:
            notes.append(f"the {owners} {name} are unused")
    return data, notes


def _cap(model: Model, data: Interactions, bulk: float | None) -> float:
    if data.feedback == "ratings":
        return math.inf
    limit = float(all_gather(float(bulk or data.bulk_limit)).max())
    is_kept = bulk is None and data.describe_cap(limit) and model.keeps_counts(data)
    return math.inf if is_kept else limit


def _name_of(code: Any) -> str:
    """Only one of NumPyro's own classes can be made again from its name."""
    is_own = inspect.isclass(code) and code.__module__.startswith("numpyro.")
    return code.__name__ if is_own else "your own"


def _placed(model: Model, data: Interactions, run: Run, devices: Any, stream: bool | None) -> Interactions:
    is_joined = jax.process_count() > 1
    is_factorization = model.is_iterative and not isinstance(model, Neural | NegLDA | BPR | MF | Bias)
    if is_factorization and run.method != "nuts" and "batch_size" not in run.for_svi and data.context is None:
        if is_joined and run.validation is not None:
            raise InputError("Several processes take no validation part.")
        return spread(data, placement_for(data, devices, stream))
    if is_joined or stream or devices not in (None, 1):
        raise InputError(
            "Several devices and streaming are for hpf, pfep, ctmp, lda, plsa, wmf and variants, "
            "without context, minibatches or NUTS."
        )
    return data


def _fit_checked(model: Model, split: ContextSplit, data: Interactions, run: Run) -> Fit:
    if data.context is None:
        return _dispatch(model, data, run)
    return fit_in_context(
        data,
        split,
        lambda part, has_real_ids: _dispatch(
            model, part, run if has_real_ids else replace(run, validation=None)
        ),
    )


def _dispatch(model: Model, data: Interactions, run: Run) -> Fit:
    """A model of lists learns from the likings alone, but all of a user's rated items stay seen."""
    learns_likings = data.feedback == "ratings" and not model.predicts_ratings
    shown = data.likings() if learns_likings and not model.reads_low_ratings else data
    result = _fit_by_kind(model, shown, run)
    observed = whole_matrix(data) if learns_likings else result.observed
    training = replace(
        result.training,
        feedback=data.feedback,
        like_threshold=data.like_threshold,
        learns_likings=learns_likings,
    )
    popularity = popularity_of(likings(observed, data.like_threshold))
    return replace(result, observed=observed, training=training, popularity=popularity)


def _fit_by_kind(model: Model, data: Interactions, run: Run) -> Fit:
    if isinstance(model, Auto):
        from probrec.models.ensembles.auto_engine import fit_auto

        return fit_auto(model, data, run)
    if isinstance(model, Neural):
        from probrec.models.neural.training import fit_neural  # Flax is slow to import

        return fit_neural(model, data, run)
    if isinstance(model, NegLDA):
        return fit_neglda(model.resolve(data), data, run)
    if isinstance(model, WMF | BPR | MF | Bias):
        return fit_gaussian(model.resolve(data), data, run)
    return (
        fit_counts(model, data, run) if model.is_iterative else fit_directly(model.resolve(data), data, run)
    )


def check_fit_options(options: Iterable[str], *others: str) -> None:
    for name in options:
        check_choice("option", name, [*inspect.signature(fit).parameters, *others][2:])


def shows_bar(progress: bool | None) -> bool:
    return sys.stderr.isatty() if progress is None else progress


def as_model(model: Any) -> Any:
    if inspect.isclass(model) or not (isinstance(model, Model) or callable(model)):
        raise InputError(f"Expected a model such as probrec.models.HPF(), not {model!r}.")
    return model if isinstance(model, Model) else Variant(model)
