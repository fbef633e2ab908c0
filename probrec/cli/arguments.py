"""What the commands share: turning arguments into data and settings, and giving out results."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from probrec.api.fit import Fit
from probrec.data.columns import listed
from probrec.data.interactions import Interactions
from probrec.data.io import input_files
from probrec.data.io.reading import read
from probrec.data.io.writing import write, write_csv
from probrec.errors import InputError
from probrec.files import check_destination
from probrec.serving.training import Settings

SIDE_TABLES = ("items", "item_key", "text", "features", "users", "user_key", "attributes")
READING = (
    *("user", "item", "value", "time", "context", "feedback", "like_threshold", "returns", "missing"),
    *("encoding", "decimal", "time_format"),
)
GIVEN_N = ("given", "test_users", "train_users")

Source = str | list[str]  # one path or several


def pick(arguments: Namespace, *names: str) -> Settings:
    """Those of these arguments that the command has."""
    return {name: getattr(arguments, name) for name in names if name in arguments}


def parse_settings(assignments: Iterable[str] | None) -> Settings:
    """From NAME=VALUE. A value that is no number, list or truth value is text."""
    settings = {}
    for assignment in assignments or []:
        name, _, text = assignment.partition("=")
        try:
            settings[name] = json.loads(text.lower())
        except ValueError:
            settings[name] = text
    return settings


def read_rows(source: Source, arguments: Namespace, like: Fit | None = None, **more: object) -> Interactions:
    """Rows that are read `like` a fit's recall the options that are not given."""
    options: Settings = pick(arguments, *READING) | more
    given = {name: value for name, value in options.items() if value is not None}
    data = read(source, **given) if like is None else like.read(source, **given)
    if getattr(arguments, "binary", False):
        data = data.binary()
    first, *others = listed(source)
    name = f"{first} and others" if others else first
    remark(f"Read {name}: {data.summary(with_cap=False)}.")
    return data


def read_training_rows(arguments: Namespace) -> Interactions:
    return read_rows(arguments.data, arguments, **pick(arguments, *SIDE_TABLES))


def read_held_out(path: str | None, data: Interactions, arguments: Namespace) -> Interactions | None:
    """The values mean what those of `data` do."""
    if path is None:
        return None
    return read_rows(path, arguments, feedback=data.reading.feedback)


def encoder_file(arguments: Namespace) -> str | None:
    encoder = getattr(arguments, "encoder", None)
    return encoder if encoder and Path(encoder).is_file() else None


def check_outputs(outputs: Iterable[str | Path | None], inputs: Iterable[Source | None]) -> None:
    """Before any work: each output can be written, and would replace no input and no other output."""
    found = [file for source in inputs if source for file in input_files.find(source)]
    taken = {Path(file.path).resolve() for file in found if file.is_table}
    for output in filter(None, outputs):
        check_destination(output)
        if Path(output).resolve() in taken:
            raise InputError(f"Will not write {output}: this command also reads or writes that file.")
        taken.add(Path(output).resolve())


def emit(chunks: Iterable[pd.DataFrame], arguments: Namespace) -> None:
    if arguments.output:
        write(chunks, arguments.output)
    else:
        write_csv(chunks, sys.stdout.buffer)


def remark(text: str) -> None:
    print(text, file=sys.stderr)
