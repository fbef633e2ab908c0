"""One function a command. Results go to standard output, and remarks to standard error."""

import json
import re
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

import probrec as pr
from probrec.api.later_rows import context_columns
from probrec.cli.demo import run_demo
from probrec.data.columns import listed
from probrec.data.interactions import Interactions
from probrec.data.io import input_files
from probrec.data.io.later_tables import read_items
from probrec.data.io.writing import check_format, write, write_csv
from probrec.errors import InputError, note_unused
from probrec.files import check_destination, locked
from probrec.inference.options import OPTIONS

_SIDE_TABLES = ("items", "item_key", "text", "features", "users", "user_key", "attributes")
_READING = (
    *("user", "item", "value", "time", "context", "feedback", "like_threshold", "returns", "missing"),
    *("encoding", "decimal", "time_format"),
)
_GIVEN = ("given", "test_users", "train_users")


def demo(arguments: Namespace) -> None:
    run_demo(arguments.name)


def models(arguments: Namespace) -> None:
    for name, model in pr.models.MODELS.items():
        print(f"{name:18}{str(model.__doc__).splitlines()[0]}")
        for setting in fields(model):
            default = "(from the data)" if setting.default is None else json.dumps(setting.default)
            print(f"{'':20}{setting.name}={default}")


def split(arguments: Namespace) -> None:
    names = Path(arguments.train), Path(arguments.test)
    paths = [names]
    if "given" in arguments and (arguments.folds is not None or arguments.by not in (None, "random")):
        raise InputError("Choose one way to split: --folds, --given or --by.")
    if "test_size" in arguments and ("given" in arguments or arguments.folds is not None):
        note_unused("--test-size is unused with --folds or --given.")
    if "given" not in arguments and _pick(arguments, *_GIVEN):
        note_unused("--test-users and --train-users are unused without --given.")
    if arguments.folds is not None:
        paths = [tuple(p.with_stem(f"{p.stem}-{n + 1}") for p in names) for n in range(arguments.folds)]  # type: ignore[misc]
    _check_outputs([path for pair in paths for path in pair], [arguments.data])
    for name in names:
        check_format(name)
    data = _read(arguments.data, arguments)
    if "given" in arguments:
        splits = [pr.given_n(data, seed=arguments.seed, **_pick(arguments, *_GIVEN))]
    elif arguments.folds is None:
        splits = [pr.split(data, **_pick(arguments, "test_size", "by", "seed"))]
    else:
        splits = pr.kfold(data, arguments.folds, by=arguments.by, seed=arguments.seed)
    for parts, pair in zip(splits, paths, strict=True):
        for part, path in zip(parts, pair, strict=True):
            write(
                part.to_frame().rename(columns={"value": "rating"} if data.feedback == "ratings" else {}),
                path,
            )
            _remark(f"Wrote {len(part):,} rows to {path}.")


def fit(arguments: Namespace) -> None:
    validation_path = getattr(arguments, "validation", None)
    _check_outputs(
        [arguments.output],
        [arguments.data, validation_path, arguments.items, arguments.users, _encoder_file(arguments)],
    )
    split = {"split": "all"} if arguments.context else {}
    model = pr.models.make_model(arguments.model, split | _settings(arguments.set))
    if arguments.coordinator or arguments.processes != 1:
        pr.distributed.join(arguments.coordinator or "", arguments.processes, arguments.process_id)
    data = _read(arguments.data, arguments, **_pick(arguments, *_SIDE_TABLES))
    validation = _held_out(validation_path, data, arguments)
    start = time.perf_counter()
    options = _pick(arguments, *OPTIONS) | {"validation": validation}
    result = pr.fit(model, data, **options)
    _remark(f"Fitted {result.training} ({time.perf_counter() - start:.1f} s).")
    if arguments.process_id == 0:
        result.save(arguments.output)
        _remark(f"Saved {arguments.output}.")


def update(arguments: Namespace) -> None:
    output = arguments.output or arguments.file
    _check_outputs([output], [arguments.data, arguments.items, arguments.users])
    from probrec.api.updates import NOTHING_NEW

    with locked(output):  # a second update waits, and then starts from this one's result
        old = pr.load(arguments.file)
        if arguments.binary and not old.training.reading.is_binary:
            raise InputError("This model counts its values, so an update cannot be --binary.")
        result = old.update(
            arguments.data, refit=arguments.refit, **_pick(arguments, *_READING, *_SIDE_TABLES)
        )
        note = result.training.notes[-1]
        if note.startswith(NOTHING_NEW) and Path(output).resolve() == Path(arguments.file).resolve():
            _remark(f"Left {output} as it is: {note}.")
            return
        result.save(output)
    _remark(f"Saved {output}, {note}.")


def tune(arguments: Namespace) -> None:
    _check_outputs(
        [arguments.output] if arguments.output else [],
        [arguments.data, arguments.validation, arguments.items, arguments.users],
    )
    model = pr.models.make_model(arguments.model, settings := _settings(arguments.set))
    data = _read(arguments.data, arguments, **_pick(arguments, *_SIDE_TABLES))
    validation = _held_out(arguments.validation, data, arguments)
    space = {name: values for name, values in model.space.items() if name not in settings}
    options = _pick(arguments, "chains", "seed")
    found = pr.tune(model, data, validation, space=space, **_pick(arguments, "budget", "trials"), **options)
    write_csv([found.trials.reset_index()], sys.stdout.buffer)
    _remark(f"Best: {found.model}, with a validation {found.metric} of {found.score:.4f}.")
    if arguments.output:
        pr.fit(
            pr.models.ContextSplit(found.model) if arguments.context else found.model, data, **options
        ).save(arguments.output)
        _remark(f"Saved {arguments.output}.")


def recommend(arguments: Namespace) -> None:
    result = _load(arguments, arguments.candidates, arguments.exclude, arguments.history)
    users = arguments.users and result.users.cast(arguments.users)
    options = _pick(arguments, "include_seen", "hide", "titles", "interval", "rank_by", "seed", "devices")
    if (arguments.processes, arguments.process_id) != (1, 0):
        if not 0 <= arguments.process_id < arguments.processes:
            raise InputError("--process-id runs from 0 to one below --processes.")
        users = (result.users.ids if users is None else users)[arguments.process_id :: arguments.processes]
    options["context"] = _situation(result, arguments.context)
    if arguments.history:
        options["history"] = _read(arguments.history, Namespace(encoding=arguments.encoding), result)
    for name, path in _pick(arguments, "candidates", "exclude").items():
        if path is not None:
            options[name] = read_items(path, result.training.reading, arguments.encoding)
    _emit(result.recommend_in_chunks(users, arguments.n, **options), arguments)


def predict(arguments: Namespace) -> None:
    result = _load(arguments, arguments.pairs)
    options = _pick(arguments, "interval", "skip_unknown", "user", "item", "encoding")
    _emit(
        [result.predict(arguments.pairs, context=_situation(result, arguments.context), **options)], arguments
    )


def similar(arguments: Namespace) -> None:
    result = _load(arguments)
    _emit([result.similar_items(result.items.cast(arguments.items), arguments.n)], arguments)


def explain(arguments: Namespace) -> None:
    result = _load(arguments)
    found = result.explain(*result.users.cast(arguments.user), *result.items.cast(arguments.item))
    parts = getattr(found, arguments.by or ("factors" if found.items is None else "items"))
    if parts is None:
        raise InputError(f"The score of {result.training.model} is no sum over {arguments.by}.")
    _remark(f"The score is {found.score:.6g}.")
    _emit([parts], arguments)


def vectors(arguments: Namespace) -> None:
    _emit([_load(arguments).vectors()[arguments.side == "items"].reset_index()], arguments)


def factors(arguments: Namespace) -> None:
    result = _load(arguments)
    _emit([(result.top_words if arguments.words else result.top_items)(arguments.n)], arguments)


def add_items(arguments: Namespace) -> None:
    _check_outputs(
        [arguments.output], [arguments.items, _encoder_file(arguments)]
    )  # it may replace its own model
    result = pr.load(arguments.file, **_pick(arguments, "encoder"))
    larger = result.add_items(arguments.items, **_pick(arguments, "item", "text", "encoding"))
    _remark("All these items are known already." if larger is result else f"{larger.training.notes[-1]}.")
    larger.save(arguments.output)
    _remark(f"Saved {arguments.output}.")


def compare(arguments: Namespace) -> None:
    from probrec.selection.comparison import picture_format
    from probrec.selection.experiments import contenders

    outputs = [path for path in (arguments.output, arguments.plot) if path]
    _check_outputs(outputs, [arguments.data, arguments.test, arguments.items, arguments.users])
    if arguments.plot:
        picture_format(arguments.plot)
    if arguments.output:
        check_format(arguments.output)
    options = _pick(
        arguments,
        "folds",
        "seeds",
        "by",
        "test_size",
        "k",
        "metrics",
        "by_group",
        "chains",
        "hide",
        "include_seen",
        *_GIVEN,
    )
    if Path(arguments.data[0]).suffix.lower() == ".toml":
        about_data = _pick(arguments, "models", "test", "binary", *_READING, *_SIDE_TABLES).values()
        if len(arguments.data) > 1 or any(x is not None and x is not False for x in about_data):
            raise InputError("An experiment file names its own models and data.")
        studies = pr.run_experiment(arguments.data[0], arguments.study or (), **options)
    else:
        if arguments.study:
            raise InputError("--study names a study of an experiment file.")
        entries: dict[str, Any] = {}
        for text in arguments.models or ["popular", "hpf", *["pfep"] * bool(arguments.items)]:
            name, _, assignments = text.partition(":")
            settings = _settings(assignments.split(",") if assignments else None)
            entries |= dict(contenders(text, {"model": name, **settings}))
        data = _read(arguments.data, arguments, **_pick(arguments, *_SIDE_TABLES))
        test = _held_out(arguments.test, data, arguments)
        studies = [("", pr.compare(entries, data, test, **options))]
    frames = []
    for study, found in studies:
        print(f"\n{study}\n" * bool(study) + str(found), flush=True)
        frames.append(found.scores.assign(study=study) if study else found.scores)
        if arguments.output:  # after each study, so that an interrupted run keeps those before
            write(frames, arguments.output)
        if plot := arguments.plot and Path(arguments.plot):
            stem = "-".join([plot.stem, *re.findall(r"\w+", study)])
            found.plot(plot.with_stem(stem))


def check(arguments: Namespace) -> None:
    _emit([_load(arguments).check().reset_index()], arguments)


def report(arguments: Namespace) -> None:
    result = _load(arguments, arguments.test)
    pr.report(
        result,
        arguments.output,
        None if arguments.test is None else _read(arguments.test, arguments, result),
    )
    _remark(f"Wrote {arguments.output}.")


def evaluate(arguments: Namespace) -> None:
    result = _load(arguments, arguments.test)
    options = _pick(arguments, "k", "metrics", "include_seen", "hide", "by_group")
    scores = pr.evaluate(
        result,
        _read(arguments.test, arguments, result, context=arguments.context or context_columns(result.fitted)),
        **options,
    )
    values = pd.Series([round(score, 6) for score in scores.values()], dtype=object)
    _emit([pd.DataFrame({"metric": list(scores), "value": values})], arguments)


def _pick(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if name in arguments}


def _remark(text: str) -> None:
    print(text, file=sys.stderr)


def _read(source: Any, arguments: Namespace, fitted: Any = None, **more: Any) -> Interactions:
    """A `fitted` model recalls the options that are not given, and has its own cap."""
    options = {name: x for name, x in (_pick(arguments, *_READING) | more).items() if x is not None}
    data = (pr.read if fitted is None else fitted.read)(source, **options)
    data = data.binary() if getattr(arguments, "binary", False) else data
    first, *others = listed(source)
    _remark(f"Read {first}{' and others' * bool(others)}: {data.summary(with_cap=False)}.")
    return data


def _held_out(path: str | None, data: Interactions, arguments: Namespace) -> Interactions | None:
    """Its values mean what those of `data` do."""
    return None if path is None else _read(path, arguments, feedback=data.reading.feedback)


def _settings(assignments: list[str] | None) -> dict[str, Any]:
    settings = {}
    for assignment in assignments or []:
        setting, _, text = assignment.partition("=")
        try:
            settings[setting] = json.loads(text.lower())
        except ValueError:
            settings[setting] = text
    return settings


def _situation(result: Any, assignments: list[str] | None) -> dict[str, str] | None:
    if assignments is None:
        return None
    if not all("=" in assignment for assignment in assignments):
        raise InputError("Give the situation as --context NAME=VALUE, such as Time=Weekend.")
    context = dict(assignment.split("=", 1) for assignment in assignments)
    if (
        result.fitted.context
        and result.fitted.context.split
        and result.fitted.in_context(context)[0] is result.scorer
    ):
        _remark("The training rows lack this situation, so the model without context answers.")
    return context


def _load(arguments: Namespace, *other_inputs: str | None) -> Any:
    _check_outputs([arguments.output] if arguments.output else [], [arguments.file, *other_inputs])
    if arguments.output and arguments.command != "report":
        check_format(arguments.output)
    return pr.load(arguments.file)


def _encoder_file(arguments: Namespace) -> str | None:
    encoder = getattr(arguments, "encoder", None)
    return encoder if encoder and Path(encoder).is_file() else None


def _check_outputs(outputs: Iterable[str | Path], inputs: Iterable[Any]) -> None:
    """Before any work: each output can be written, and would replace no input and no other output."""
    taken = {
        Path(x.path).resolve() for source in inputs if source for x in input_files.find(source) if x.is_table
    }
    for output in outputs:
        check_destination(output)
        if Path(output).resolve() in taken:
            raise InputError(f"Will not write {output}: this command also reads or writes that file.")
        taken.add(Path(output).resolve())


def _emit(chunks: Iterable[pd.DataFrame], arguments: Namespace) -> None:
    if arguments.output:
        write(chunks, arguments.output)
    else:
        write_csv(chunks, sys.stdout.buffer)
