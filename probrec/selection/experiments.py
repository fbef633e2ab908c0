"""Experiment files: comparisons written in TOML, which name models and public sets and hold no code."""

import inspect
import itertools
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from probrec.data.io import public
from probrec.data.io.reading import read
from probrec.errors import InputError, check_choice
from probrec.files import FilePath
from probrec.inference.options import OPTIONS
from probrec.models.registry import make_model
from probrec.selection.compare import Comparison, compare

_FIT_OPTIONS = {*OPTIONS, "shuffle_text"} - {
    "encoder",
    "validation",
    "checkpoint",
}
_STUDY_KEYS = [
    "data",
    "read",
    "binary",
    "context",
    "models",
    *inspect.getfullargspec(compare).kwonlyargs,
    *_FIT_OPTIONS,
]


def run_experiment(
    path: FilePath, only: Collection[str] = (), **changes: Any
) -> Iterator[tuple[str, Comparison]]:
    """Each study's name and result. `changes`, such as `seeds=1`, apply to all of them."""
    studies = read_experiment(path)
    for name in only:
        check_choice("study", name, studies)
    for name in only or studies:
        study = studies[name] | changes
        source, reading = study.pop("data"), study.pop("read", {})
        if source in public.SOURCES:
            if unusable := set(reading) - {"like_threshold"}:
                raise InputError(f"{source} is a public set, which takes no read.{unusable.pop()}.")
            data = public.load(source)
            data = data.as_ratings(reading["like_threshold"]) if reading else data
        else:
            tables = {key: Path(path).parent / reading[key] for key in ("items", "users") if key in reading}
            data = read(Path(path).parent / source, **reading | tables)
        if "context" in study:
            data = data.with_context(study.pop("context"))
        models, data = study.pop("models"), data.binary() if study.pop("binary", False) else data
        study = {key: x for key, x in study.items() if key != "folds" or x}
        for label, options in _each(name, study, ("train_users", "given", "test_size")):
            yield label, compare(models, data, **options)


def read_experiment(path: FilePath) -> dict[str, dict[str, Any]]:
    """Each table is a study. Keys above the first, and the tables `models` and `read`, are defaults."""
    try:
        document = tomllib.loads(Path(path).read_text("utf-8-sig"))
        shared = {
            key: x for key, x in document.items() if key in ("models", "read") or not isinstance(x, dict)
        }
        studies = {name: shared | study for name, study in document.items() if name not in shared}
        for study in studies.values():
            for key in study:
                check_choice("key", key, _STUDY_KEYS)
            for key in study.get("read", {}):
                check_choice("option of read", key, inspect.getfullargspec(read).kwonlyargs)
            study["data"] = str(study["data"])
            study["models"] = {
                label: entry
                for name, spec in study["models"].items()
                for label, entry in contenders(name, spec)
            }
    except KeyError as error:
        raise InputError(f"{path}: a study needs the key {error}.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a usable experiment file: {error}") from None
    if not studies:
        raise InputError(f"{path} holds no study.")
    return studies


def contenders(label: str, spec: Mapping[str, Any]) -> Iterator[tuple[str, tuple[Any, dict[str, Any]]]]:
    """From a model's name, its settings and options for `fit`. A list stands for each of its values."""
    for name, settings in _each(label, spec, spec):
        options = {key: settings.pop(key) for key in _FIT_OPTIONS & settings.keys()}
        yield name, (make_model(settings.pop("model", label), settings), options)


def _each(label: str, spec: Mapping[str, Any], keys: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every choice among the lists under these keys, and a label for it."""
    swept = {key: spec[key] for key in keys if isinstance(spec.get(key), list)}
    for values in itertools.product(*swept.values()):
        chosen = dict(zip(swept, values, strict=True))
        yield " ".join([label, *(f"{key}={value}" for key, value in chosen.items())]), {**spec, **chosen}
