"""A `Fit` as the record and the arrays of a model file, and back."""

from dataclasses import asdict, fields, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from probrec.api import migrations
from probrec.api.fields import FitFields
from probrec.api.text_saving import describe_text, rebuild_text
from probrec.data.options import ReadOptions
from probrec.data.packing import PackedLog, pack, unpack
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError, note_unused
from probrec.files import FilePath
from probrec.models import MODELS, ContextSplit, subclass_name
from probrec.models.poisson.variants import WithPriors
from probrec.serving import storage
from probrec.serving.posterior import FAMILIES, Posterior, Structure
from probrec.serving.records import describe, rebuild
from probrec.serving.training import Training


def write_fit(fit: FitFields, path: FilePath) -> int:
    """Returns the file's checksum."""
    assert fit.stored_log is not None
    log = PackedLog.of(fit.stored_log, fit.users, fit.items)
    arrays: storage.Arrays = {"log": log.packed}
    for side, cells in fit.side_tables.items():
        arrays[f"table/{side}"] = pack(cells.reset_index(names=""))
    record = {
        "users": fit.users.ids.tolist(),
        "items": fit.items.ids.tolist(),
        "titles": None if fit.titles is None else fit.titles.tolist(),
        "observed": describe(fit.observed, "observed", arrays),
        "scorer": describe(fit.scorer, "scorer", arrays),
        "posterior": describe_posterior(fit.posterior, arrays),
        "training": asdict(fit.training),
        "structure": fit.structure and asdict(fit.structure),
        "text": fit.text and describe_text(fit.text, arrays),
        "context": describe(fit.context, "context", arrays),
        "log": {name: getattr(log, name) for name in ("other_users", "other_items", "batch_starts", "rows")},
        "popularity": describe(fit.popularity, "popularity", arrays),
    }
    return storage.write(path, record, arrays)


def describe_posterior(posterior: Posterior, arrays: storage.Arrays) -> dict[str, str]:
    arrays |= {f"posterior/{site}/{name}": x for site, q in posterior.items() for name, x in vars(q).items()}
    return {site: marginal.family for site, marginal in posterior.items()}


def rebuild_posterior(families: dict[str, str], arrays: storage.Arrays) -> Posterior:
    return {
        site: FAMILIES[kind](*(arrays[f"posterior/{site}/{part.name}"] for part in fields(FAMILIES[kind])))
        for site, kind in families.items()
    }


def _check_sizes(posterior: Posterior, structure: Any, context: Any, shape: tuple[int, int]) -> None:
    usual = {f"{side}_{kind}": side for side in ("user", "item") for kind in ("factors", "bias")}
    sides = dict(zip(structure.factor_sites, ("user", "item"), strict=True)) if structure else usual
    for site, marginal in posterior.items():
        is_ragged = len({x.shape for x in vars(marginal).values()}) > 1
        if is_ragged or (site in sides and marginal.shape[1] != shape[sides[site] == "item"]):
            raise ValueError(f"{site} has the shape {marginal.shape}")
    if context is not None:
        context.check(shape)


def read_fields(path: FilePath, model: Any, encoder: Any) -> dict[str, Any]:
    """The fields of a `Fit`, checked against each other."""
    record, arrays = storage.read(path)

    try:
        users, items = Vocabulary(record["users"], "user"), Vocabulary(record["items"], "item")
        observed, scorer = rebuild(record["observed"], arrays), rebuild(record["scorer"], arrays)
        if not scorer.shape == observed.shape == (len(users), len(items)):
            raise ValueError(f"it has {len(users), len(items)} ids for {scorer.shape} scores")
        posterior, context = (
            rebuild_posterior(record["posterior"], arrays),
            rebuild(record.get("context"), arrays),
        )
        structure = record["structure"] and Structure(**record["structure"])
        _check_sizes(posterior, structure, context, observed.shape)
        log: Any
        if "log" in record:
            described, log = record["training"], PackedLog(arrays["log"], users, items, **record["log"])
        else:
            described = migrations.training_from_1(record, observed, context)
            log = migrations.log_from_1(users, items, observed, context, described.get("feedback", "counts"))
        training = Training(**described | {"reading": ReadOptions(**described["reading"])})
        model = _restored(training, model, is_certain="log" in record)
        if model is not None and training.model in MODELS:
            training = replace(training, subclass=subclass_name(model))
        popularity = rebuild(record.get("popularity"), arrays)
        if popularity is not None and popularity.shape != (len(items),):
            raise ValueError(f"the popularity has the shape {popularity.shape}")
        if encoder is not None and not record["text"]:
            note_unused(f"encoder= is unused: this {training.model} encodes no new items.")
        tables = {side: arrays.get(f"table/{side}") for side in ("item", "user")}
        return {
            "users": users,
            "items": items,
            "observed": observed,
            "scorer": scorer,
            "posterior": posterior,
            "training": training,
            "structure": structure,
            "titles": record["titles"] and pd.Series(record["titles"], items.ids),
            "model": model,
            "text": record["text"] and rebuild_text(record["text"], arrays, encoder),
            "context": context,
            "stored_log": log,
            "side_tables": {
                side: unpack(x).set_index("").rename_axis(None) for side, x in tables.items() if x is not None
            },
            "popularity": popularity,
        }
    except _WrongModel:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a consistent model file: {error!r}.") from None


class _WrongModel(InputError):
    """The fault is the caller's, and not the file's."""


def _restored(training: Training, given: Any, is_certain: bool) -> Any:
    """The model with its resolved settings, or None if that takes code that was not given.

    Format 1 did not record subclasses, so there it `is_certain` only of the built-in class.
    """
    if training.model not in MODELS:
        if isinstance(given, WithPriors):
            settings = {name: training.settings[name] for name in given.base.settings()}
            return replace(given, base=given.base.restore(settings, given.base))
        return given
    built_in = MODELS[training.model]
    if given is None:
        return None if training.subclass else built_in.restore(training.settings, None)
    given = given.model if isinstance(given, ContextSplit) else given
    is_subclass = type(given) is not built_in
    if not isinstance(given, built_in) or (is_certain and is_subclass != bool(training.subclass)):
        name = training.subclass or built_in.__name__
        raise _WrongModel(f"This file holds a {name}, and model= is a {type(given).__name__}.")
    return type(given).restore(training.settings, given)
