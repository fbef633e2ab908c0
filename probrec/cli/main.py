"""The entry point: run a command, and turn what can go wrong into a message."""

import os
import sys
from collections.abc import Sequence

from probrec.cli.parser import build_parser
from probrec.errors import InputError, NumericalError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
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
    return 0
