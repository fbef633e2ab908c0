"""The commands that fit models, and so import JAX."""

import json
import re
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from probrec import distributed
from probrec.api import fitting
from probrec.cli.arguments import (
    GIVEN_N,
    READING,
    SIDE_TABLES,
    check_outputs,
    encoder_file,
    parse_settings,
    pick,
    read_held_out,
    read_training_rows,
    remark,
)
from probrec.cli.demo import run_demo
from probrec.data.io.writing import check_format, write, write_csv
from probrec.errors import InputError
from probrec.inference.options import OPTIONS
from probrec.models.context.split import ContextSplit
from probrec.models.registry import MODELS, make_model
from probrec.selection import compare as comparing
from probrec.selection.comparison import Comparison, picture_format
from probrec.selection.experiments import contenders, run_experiment

_COMPARE_OPTIONS = (
    *("folds", "seeds", "by", "test_size", *GIVEN_N),
    *("k", "metrics", "by_group", "chains", "hide", "include_seen"),
)


def demo(arguments: Namespace) -> None:
    run_demo(arguments.name)


def models(arguments: Namespace) -> None:
    for name, model in MODELS.items():
        summary = str(model.__doc__).splitlines()[0]
        print(f"{name:18}{summary}")
        for setting in fields(model):
            default = "(from the data)" if setting.default is None else json.dumps(setting.default)
            print(f"{'':20}{setting.name}={default}")


def fit(arguments: Namespace) -> None:
    options = pick(arguments, *OPTIONS)
    validation = options.pop("validation", None)
    inputs = [arguments.data, validation, arguments.items, arguments.users, encoder_file(arguments)]
    check_outputs([arguments.output], inputs)
    split = {"split": "all"} if arguments.context else {}
    model = make_model(arguments.model, split | parse_settings(arguments.set))
    if arguments.coordinator or arguments.processes != 1:
        distributed.join(arguments.coordinator or "", arguments.processes, arguments.process_id)

    data = read_training_rows(arguments)
    options["validation"] = read_held_out(validation, data, arguments)
    start = time.perf_counter()
    result = fitting.fit(model, data, **options)
    remark(f"Fitted {result.training} ({time.perf_counter() - start:.1f} s).")
    if arguments.process_id == 0:
        result.save(arguments.output)
        remark(f"Saved {arguments.output}.")


def tune(arguments: Namespace) -> None:
    from probrec.selection import tune as tuning  # Optuna is slow to import

    check_outputs(
        [arguments.output], [arguments.data, arguments.validation, arguments.items, arguments.users]
    )
    settings = parse_settings(arguments.set)
    model = make_model(arguments.model, settings)
    space = {name: values for name, values in model.space.items() if name not in settings}
    options = pick(arguments, "chains", "seed")
    data = read_training_rows(arguments)
    validation = read_held_out(arguments.validation, data, arguments)

    found = tuning.tune(
        model, data, validation, space=space, **pick(arguments, "budget", "trials"), **options
    )
    write_csv([found.trials.reset_index()], sys.stdout.buffer)
    remark(f"Best: {found.model}, with a validation {found.metric} of {found.score:.4f}.")
    if arguments.output:
        best = ContextSplit(found.model) if arguments.context else found.model
        fitting.fit(best, data, **options).save(arguments.output)
        remark(f"Saved {arguments.output}.")


def compare(arguments: Namespace) -> None:
    inputs = [arguments.data, arguments.test, arguments.items, arguments.users]
    check_outputs([arguments.output, arguments.plot], inputs)
    if arguments.plot:
        picture_format(arguments.plot)
    if arguments.output:
        check_format(arguments.output)

    is_experiment = Path(arguments.data[0]).suffix.lower() == ".toml"
    studies = _experiment(arguments) if is_experiment else [("", _comparison(arguments))]
    frames = []
    for study, found in studies:
        print(f"\n{study}\n{found}" if study else found, flush=True)
        frames.append(found.scores.assign(study=study) if study else found.scores)
        if arguments.output:  # after each study, so that an interrupted run keeps those before
            write(frames, arguments.output)
        if arguments.plot:
            path = Path(arguments.plot)
            stem = "-".join([path.stem, *re.findall(r"\w+", study)])
            found.plot(path.with_stem(stem))


def _experiment(arguments: Namespace) -> Iterable[tuple[str, Comparison]]:
    about_data = pick(arguments, "models", "test", "binary", *READING, *SIDE_TABLES).values()
    if len(arguments.data) > 1 or any(value is not None and value is not False for value in about_data):
        raise InputError("An experiment file names its own models and data.")
    return run_experiment(arguments.data[0], arguments.study or (), **pick(arguments, *_COMPARE_OPTIONS))


def _comparison(arguments: Namespace) -> Comparison:
    if arguments.study:
        raise InputError("--study names a study of an experiment file.")
    defaults = ["popular", "hpf", "pfep"] if arguments.items else ["popular", "hpf"]
    entries: dict[str, comparing.Entry] = {}
    for label in arguments.models or defaults:
        name, _, assignments = label.partition(":")
        settings = parse_settings(assignments.split(",") if assignments else None)
        entries |= dict(contenders(label, {"model": name, **settings}))
    data = read_training_rows(arguments)
    test = read_held_out(arguments.test, data, arguments)
    return comparing.compare(entries, data, test, **pick(arguments, *_COMPARE_OPTIONS))
