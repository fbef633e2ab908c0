"""A `Fit` as the record and the arrays of a model file, and back."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.api import text_saving
from probrec.api.fields import FitFields
from probrec.api.training import Training
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.files import FilePath
from probrec.inference.posterior import FAMILIES, Structure
from probrec.models import MODELS
from probrec.models.variant import WithPriors
from probrec.serving import storage
from probrec.serving.scorers import SCORERS


def write_fit(fit: FitFields, path: FilePath) -> None:
    record: dict[str, Any] = {
        "users": fit.users.ids.tolist(),
        "items": fit.items.ids.tolist(),
        "titles": None if fit.titles is None else fit.titles.tolist(),
        "scorer": fit.scorer.kind,
        "posterior": {site: marginal.family for site, marginal in fit.posterior.items()},
        "training": asdict(fit.training),
        "structure": fit.structure and asdict(fit.structure),
    }
    groups: dict[str, Mapping[str, np.ndarray]] = {
        "observed": {name: getattr(fit.observed, name) for name in storage.CSR},
        "scorer": vars(fit.scorer),
    }
    if fit.text:
        record["text"], groups["text"] = text_saving.taken_apart(fit.text)
    groups |= {f"posterior/{site}": vars(marginal) for site, marginal in fit.posterior.items()}
    arrays = {f"{group}/{name}": array for group, named in groups.items() for name, array in named.items()}
    storage.write(path, record, arrays)


def read_fields(path: FilePath, model: Any, encoder: Any) -> dict[str, Any]:
    """The fields of a `Fit`, checked against each other."""
    record, arrays = storage.read(path)

    def group(name: str) -> storage.Arrays:
        return {
            key.rpartition("/")[2]: array for key, array in arrays.items() if key.rpartition("/")[0] == name
        }

    try:
        users, items = Vocabulary(record["users"], "user"), Vocabulary(record["items"], "item")
        observed = sp.csr_array(
            tuple(arrays[f"observed/{name}"] for name in storage.CSR), (len(users), len(items))
        )
        observed.check_format(full_check=True)
        scorer = SCORERS[record["scorer"]](**group("scorer"))
        if scorer.shape != observed.shape:
            raise ValueError(f"it has {observed.shape} ids for {scorer.shape} scores")
        posterior = {
            site: FAMILIES[kind](**group(f"posterior/{site}")) for site, kind in record["posterior"].items()
        }
        training = Training(**record["training"])
        if training.model in MODELS:
            model = MODELS[training.model].restore(training.settings, model)
        elif isinstance(model, WithPriors):
            settings = {name: training.settings[name] for name in model.base.settings()}
            model = replace(model, base=model.base.restore(settings, model.base))
        text = record.get("text") and text_saving.put_together(
            record["text"], group("text"), len(items), encoder
        )
        return {
            "users": users,
            "items": items,
            "observed": observed,
            "scorer": scorer,
            "posterior": posterior,
            "training": training,
            "structure": record["structure"] and Structure(**record["structure"]),
            "titles": record["titles"] and pd.Series(record["titles"], items.ids),
            "model": model,
            "text": text,
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a consistent model file: {error!r}.") from None
