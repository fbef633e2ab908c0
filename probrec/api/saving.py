"""A `Fit` as the record and the arrays of a model file, and back."""

from dataclasses import asdict, fields, replace
from typing import Any

import pandas as pd

from probrec.api.fields import FitFields
from probrec.api.text_saving import describe_text, rebuild_text
from probrec.api.training import Training
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.files import FilePath
from probrec.inference.posterior import FAMILIES, Posterior, Structure
from probrec.models import MODELS
from probrec.models.variant import WithPriors
from probrec.serving import storage
from probrec.serving.records import describe, rebuild


def write_fit(fit: FitFields, path: FilePath) -> None:
    arrays: storage.Arrays = {}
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
    }
    storage.write(path, record, arrays)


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
        training = Training(**record["training"])
        if training.model in MODELS:
            model = MODELS[training.model].restore(training.settings, model)
        elif isinstance(model, WithPriors):
            settings = {name: training.settings[name] for name in model.base.settings()}
            model = replace(model, base=model.base.restore(settings, model.base))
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
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a consistent model file: {error!r}.") from None
