"""The entry point: run a command, and turn what can go wrong into a message."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from probrec.cli.parser import build_parser
from probrec.errors import InputError, NumericalError
from probrec.files import cache_folder


def _keep_compilations() -> None:
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if argv is None:  # this process is ours, so we may change JAX's settings
        _keep_compilations()
    status = _run(arguments)
    if status and getattr(arguments, "coordinator", None):
        sys.stderr.flush()
        os._exit(status)  # at a usual exit JAX would wait for the other processes
    return status


def _run(arguments: Namespace) -> int:
    try:
        from probrec.cli import commands

        getattr(commands, arguments.command.replace("-", "_"))(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `probrec recommend … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (InputError, NumericalError, OSError, MemoryError) as error:
        names_file = isinstance(error, OSError) and error.filename
        message = (
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and names_file else error
        )
        print(f"probrec: {message}", file=sys.stderr)
        return 1
    except (RuntimeError, ValueError) as error:
        if not getattr(arguments, "coordinator", None):
            raise
        print(
            f"probrec: the processes have lost touch, so this one stops: {error}", file=sys.stderr, flush=True
        )
        return 1
    return 0
