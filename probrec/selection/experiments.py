"""Experiment files: comparisons written in TOML, which name models and public sets and hold no code."""

import inspect
import itertools
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path

from probrec.data.interactions import Interactions
from probrec.data.io import public_sets
from probrec.data.io.reading import read
from probrec.errors import InputError, check_choice
from probrec.files import FilePath
from probrec.inference.options import OPTIONS
from probrec.models.registry import make_model
from probrec.selection.compare import Entry, compare
from probrec.selection.comparison import Comparison
from probrec.serving.training import Settings

_FIT_OPTIONS = {*OPTIONS, "shuffle_text"} - {"encoder", "validation", "checkpoint"}
_DATA_KEYS = ("data", "read", "binary", "context")
_STUDY_KEYS = (*_DATA_KEYS, "models", *inspect.getfullargspec(compare).kwonlyargs, *_FIT_OPTIONS)
_SWEPT_KEYS = ("train_users", "given", "test_size")  # a list under one of these is a comparison for each


def run_experiment(
    path: FilePath, only: Collection[str] = (), **changes: object
) -> Iterator[tuple[str, Comparison]]:
    """Each study's name and result. `changes`, such as `seeds=1`, apply to all of them."""
    studies = read_experiment(path)
    for name in only:
        check_choice("study", name, studies)
    for name in only or studies:
        study: Settings = studies[name] | changes
        data = _data_of(study, Path(path).parent)
        arguments = {key: value for key, value in study.items() if key not in (*_DATA_KEYS, "models")}
        if not arguments.get("folds"):  # TOML has no null, so 0 turns a shared value off
            arguments.pop("folds", None)
        for label, options in _grid(name, arguments, _SWEPT_KEYS):
            yield label, compare(study["models"], data, **options)


def read_experiment(path: FilePath) -> dict[str, Settings]:
    """Each table is a study. Keys above the first, and the tables `models` and `read`, are defaults."""
    try:
        document = tomllib.loads(Path(path).read_text("utf-8-sig"))
        names = [key for key in document if isinstance(document[key], dict) and key not in ("models", "read")]
        defaults = {key: value for key, value in document.items() if key not in names}
        studies = {name: _checked_study(defaults | document[name]) for name in names}
    except KeyError as error:
        raise InputError(f"{path}: a study needs the key {error}.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a usable experiment file: {error}") from None
    if not studies:
        raise InputError(f"{path} holds no study.")
    return studies


def contenders(label: str, spec: Settings) -> Iterator[tuple[str, Entry]]:
    """From a model's name, its settings and options for `fit`. A list stands for each of its values."""
    for full_label, settings in _grid(label, spec, spec):
        name = settings.pop("model", label)
        options = {key: settings.pop(key) for key in _FIT_OPTIONS & settings.keys()}
        yield full_label, (make_model(name, settings), options)


def _checked_study(study: Settings) -> Settings:
    """With its models made."""
    for key in study:
        check_choice("key", key, _STUDY_KEYS)
    for key in study.get("read", {}):
        check_choice("option of read", key, inspect.getfullargspec(read).kwonlyargs)
    source = str(study["data"])
    models: dict[str, Entry] = {}
    for label, spec in study["models"].items():
        models |= dict(contenders(label, spec))
    return study | {"data": source, "models": models}


def _data_of(study: Settings, folder: Path) -> Interactions:
    """A public set, or files named from the experiment file's own folder."""
    source = study["data"]
    reading = study.get("read", {})
    if source in public_sets.SOURCES:
        unusable = set(reading) - {"like_threshold"}
        if unusable:
            raise InputError(f"{source} is a public set, which takes no read.{unusable.pop()}.")
        data = public_sets.load(source)
        if reading:
            data = data.as_ratings(reading["like_threshold"])
    else:
        tables = {key: folder / reading[key] for key in ("items", "users") if key in reading}
        data = read(folder / source, **reading | tables)
    if "context" in study:
        data = data.with_context(study["context"])
    return data.binary() if study.get("binary") else data


def _grid(label: str, spec: Settings, keys: Collection[str]) -> Iterator[tuple[str, Settings]]:
    """Every choice among the lists under these keys, and a label for it."""
    swept = {key: spec[key] for key in keys if isinstance(spec.get(key), list)}
    for values in itertools.product(*swept.values()):
        chosen = dict(zip(swept, values, strict=True))
        assignments = [f"{key}={value}" for key, value in chosen.items()]
        yield " ".join([label, *assignments]), spec | chosen
