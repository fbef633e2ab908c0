"""`fit`: check the request, and hand it to the fitter of the model's kind."""

import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from probrec.api.fitters import Run, fit_counts, fit_directly, fit_gaussian, fit_neglda
from probrec.api.result import Fit
from probrec.api.splitting import fit_in_context
from probrec.api.spreading import placement_for, spread
from probrec.data.interactions import Interactions, check_interactions
from probrec.errors import InputError, check_count, check_positive, check_share
from probrec.files import FilePath
from probrec.models import BPR, MF, WMF, Auto, Bias, ContextSplit, ItemKNN, Model, NegLDA, UserKNN
from probrec.models.graph import Graph
from probrec.models.neural import Neural
from probrec.models.variant import Variant
from probrec.sparse.processes import from_all


def fit(
    model: Model | Callable[..., Any],
    data: Interactions,
    *,
    method: str | None = None,
    chains: int | None = None,
    steps: int | None = None,
    dropout: float = 0.0,
    validation: Interactions | None = None,
    tolerance: float = 3e-4,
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
    model = as_model(split.model).suited_to(data)
    split = replace(split, model=model)
    if not data.total > 0:
        raise InputError("There are no rows with a value above 0 to fit.")
    for name, count in (("chains", chains), ("steps", steps), ("batch_size", batch_size)):
        if count is not None:
            check_count(name, count)
    check_count("seed", seed, least=0)
    check_share("dropout", dropout)
    check_positive("tolerance", tolerance)

    if encoder is not None:
        if not hasattr(model, "encoder"):
            raise InputError(f"{model.name} takes no encoder. pfep does.")
        model = replace(model, **{"encoder": encoder})
    if model.predicts_ratings or (
        isinstance(model, Auto | ItemKNN | UserKNN | Graph) and data.looks_like_ratings
    ):
        data = data.read_as("ratings")  # a repeated rating must not be added to the first
    if model.predicts_ratings and not np.ptp(data.values):
        raise InputError(
            f"{model.name} predicts ratings, but every value is {data.values[0]:g}. "
            "Name their column with value= (--value)."
        )

    for_svi = {"batch_size": batch_size, "guide": guide, "optimizer": optimizer}
    for_svi = {name: value for name, value in for_svi.items() if value is not None}
    run = Run(
        method, chains, steps, dropout, validation, tolerance, for_svi, seed, shows_bar(progress), checkpoint
    )
    if bulk != math.inf:
        check_positive("bulk", 1 if bulk is None else bulk)
    limit = math.inf if data.feedback == "ratings" else float(from_all(float(bulk or data.bulk_limit)).max())
    result = _fit_checked(model, split, _placed(model, data.capped(limit), run, devices, stream), run)
    notes = [*data.describe_cap(limit), *result.training.notes]
    limit = 1.0 if data.reading.get("binary") else limit  # for rows yet to come
    return replace(result, training=replace(result.training, notes=notes, bulk=limit))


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
    if isinstance(model, Auto):
        from probrec.api.auto import fit_auto

        return fit_auto(model, data, run)
    if isinstance(model, Neural):
        from probrec.api.neural import fit_neural  # Flax is slow to import

        return fit_neural(model, data, run)
    if isinstance(model, NegLDA):
        return fit_neglda(model.resolve(data), data, run)
    if isinstance(model, WMF | BPR | MF | Bias):
        return fit_gaussian(model.resolve(data), data, run)
    return (
        fit_counts(model, data, run) if model.is_iterative else fit_directly(model.resolve(data), data, run)
    )


def shows_bar(progress: bool | None) -> bool:
    return sys.stderr.isatty() if progress is None else progress


def as_model(model: Any) -> Any:
    if inspect.isclass(model) or not (isinstance(model, Model) or callable(model)):
        raise InputError(f"Expected a model such as probrec.models.HPF(), not {model!r}.")
    return model if isinstance(model, Model) else Variant(model)
