"""The commands that turn files into others without a fit: split a log, or add to a model."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from probrec.api.loading import load
from probrec.api.updates import NOTHING_NEW
from probrec.cli.arguments import (
    GIVEN_N,
    READING,
    SIDE_TABLES,
    check_outputs,
    encoder_file,
    pick,
    read_rows,
    remark,
)
from probrec.data import splits
from probrec.data.interactions import Interactions
from probrec.data.io.writing import check_format, write
from probrec.errors import InputError, note_unused
from probrec.files import locked


def split(arguments: Namespace) -> None:
    _check_way_to_split(arguments)
    train_path = Path(arguments.train)
    test_path = Path(arguments.test)
    paths = [train_path, test_path]
    if arguments.folds is not None:
        numbers = range(1, arguments.folds + 1)
        paths = [path.with_stem(f"{path.stem}-{number}") for number in numbers for path in paths]
    check_outputs(paths, [arguments.data])
    check_format(train_path)
    check_format(test_path)

    data = read_rows(arguments.data, arguments)
    parts = (part for pair in _splits(data, arguments) for part in pair)
    for part, path in zip(parts, paths, strict=True):
        rows = part.to_frame()
        if data.feedback == "ratings":  # so that they are read as ratings again
            rows = rows.rename(columns={"value": "rating"})
        write(rows, path)
        remark(f"Wrote {len(part):,} rows to {path}.")


def _check_way_to_split(arguments: Namespace) -> None:
    has_given = "given" in arguments
    has_folds = arguments.folds is not None
    if has_given and (has_folds or arguments.by not in (None, "random")):
        raise InputError("Choose one way to split: --folds, --given or --by.")
    if "test_size" in arguments and (has_given or has_folds):
        note_unused("--test-size is unused with --folds or --given.")
    if not has_given and pick(arguments, *GIVEN_N):
        note_unused("--test-users and --train-users are unused without --given.")


def _splits(data: Interactions, arguments: Namespace) -> Iterable[splits.Split]:
    if "given" in arguments:
        return [splits.given_n(data, **pick(arguments, *GIVEN_N, "seed"))]
    if arguments.folds is not None:
        return splits.kfold(data, arguments.folds, **pick(arguments, "by", "seed"))
    return [splits.split(data, **pick(arguments, "test_size", "by", "seed"))]


def update(arguments: Namespace) -> None:
    output = arguments.output or arguments.file
    check_outputs([output], [arguments.data, arguments.items, arguments.users])
    with locked(output):  # a second update waits, and then starts from this one's result
        old = load(arguments.file)
        if arguments.binary and not old.training.reading.is_binary:
            raise InputError("This model counts its values, so an update cannot be --binary.")
        updated = old.update(arguments.data, refit=arguments.refit, **pick(arguments, *READING, *SIDE_TABLES))
        note = updated.training.notes[-1]
        is_in_place = Path(output).resolve() == Path(arguments.file).resolve()
        if is_in_place and note.startswith(NOTHING_NEW):
            remark(f"Left {output} as it is: {note}.")
            return
        updated.save(output)
    remark(f"Saved {output}, {note}.")


def add_items(arguments: Namespace) -> None:
    check_outputs([arguments.output], [arguments.items, encoder_file(arguments)])  # it may replace its model
    old = load(arguments.file, **pick(arguments, "encoder"))
    larger = old.add_items(arguments.items, **pick(arguments, "item", "text", "encoding"))
    remark("All these items are known already." if larger is old else f"{larger.training.notes[-1]}.")
    larger.save(arguments.output)
    remark(f"Saved {arguments.output}.")
