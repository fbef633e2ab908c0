"""The entry point: run a command, and turn what can go wrong into a message."""

import logging
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from probrec.cli.compilation_cache import keeping_compilations
from probrec.cli.parser import build_parser
from probrec.cli.signals import exit_now, stopping_on_signals
from probrec.errors import InputError, NumericalError, UnusedWarning
from probrec.memory import refusing_out_of_memory


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    status = _run_as_process(arguments) if argv is None else _run(arguments)
    if status and getattr(arguments, "coordinator", None):
        exit_now(status)
    return status


def _run_as_process(arguments: Namespace) -> int:
    """The process is ours, so we may change its signals, its warnings and JAX's settings."""
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it warns if it cannot keep its cache of fonts
    with stopping_on_signals(), keeping_compilations():
        return _run(arguments)


@contextmanager
def _remarking_on_unused() -> Iterator[None]:
    """As a plain remark, without the line of Python that a warning shows."""
    show_others = warnings.showwarning

    def show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        if category is UnusedWarning:
            print(message, file=sys.stderr)
        else:
            show_others(message, category, filename, lineno, file, line)

    with warnings.catch_warnings(action="default", category=UnusedWarning):
        warnings.showwarning = show
        yield


def _run(arguments: Namespace) -> int:
    try:
        from probrec.cli import commands  # only now, so that --help is instant

        with refusing_out_of_memory("The command"), _remarking_on_unused():
            commands.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `probrec recommend … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (InputError, NumericalError, OSError) as error:
        print(f"probrec: {_describe(error)}", file=sys.stderr)
        return 1
    except (RuntimeError, ValueError) as error:
        if not getattr(arguments, "coordinator", None):
            raise
        print(
            f"probrec: the processes have lost touch, so this one stops: {error}", file=sys.stderr, flush=True
        )
        return 1
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
