"""Finding a command's function. Results go to standard output, and remarks to standard error."""

from argparse import Namespace

from probrec.cli import file_commands, query_commands


def run(arguments: Namespace) -> None:
    name = arguments.command.replace("-", "_")
    command = vars(query_commands).get(name) or vars(file_commands).get(name)
    if command is None:
        from probrec.cli import fit_commands  # it imports JAX, which serving does without

        command = vars(fit_commands)[name]
    command(arguments)
