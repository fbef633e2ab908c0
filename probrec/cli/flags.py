"""The flags that several commands have."""

from argparse import SUPPRESS, ArgumentParser
from functools import partial
from typing import Any

from probrec.inference.options import OPTIONS, number_or_name


def add_model_file(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a model written by probrec fit")


def add_table_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="a .csv, .tsv or .parquet file (default: print CSV)"
    )


def add_by_group(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by-group", action="store_true", default=SUPPRESS, help="also warm, rare and cold items apart"
    )


def add_fit_options(parser: ArgumentParser, *names: str) -> None:
    """One that is not given is left out of the arguments, so that Python's default applies."""
    for name in names:
        option = OPTIONS[name]
        if option.flag is None:
            continue
        add = partial(parser.add_argument, f"--{name.replace('_', '-')}", default=SUPPRESS, help=option.help)
        if option.flag.parse is None:
            add(action="store_true")
        else:
            add(type=option.flag.parse, metavar=option.flag.metavar)


def add_list(parser: ArgumentParser, flag: str, metavar: str, summary: str, **options: Any) -> None:
    parser.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=summary, **options)


def add_length(parser: ArgumentParser) -> None:
    parser.add_argument("-n", type=int, default=10, help="the length of a list (default: 10)")


def add_interval(parser: ArgumentParser) -> None:
    parser.add_argument("--interval", type=float, metavar="P", help="add std, lower and upper, as for 0.9")


def add_include_seen(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--include-seen", action="store_true", help="let lists repeat a user's training items"
    )
    add_hide(parser)


def add_encoding(parser: ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="of text that is not UTF-8, UTF-16 or cp1252")


def add_item_table(parser: ArgumentParser) -> None:
    parser.add_argument("--items", metavar="FILE", help="a table of items, with their text or features")
    parser.add_argument("--item-key", type=number_or_name, metavar="COL", help="its column of ids")
    add_text(parser)
    add_list(parser, "--features", "COL", "its columns of labels, such as genres", type=number_or_name)
    parser.add_argument("--users", metavar="FILE", help="a table of users and their attributes")
    parser.add_argument("--user-key", type=number_or_name, metavar="COL", help="its column of ids")
    add_list(parser, "--attributes", "COL", "its columns to use (default: all)", type=number_or_name)


def add_processes(parser: ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, default=1, metavar="N", help="that share out the users")
    parser.add_argument("--process-id", type=int, default=0, metavar="N", help="this one's, from 0")


def add_given(parser: ArgumentParser) -> None:
    option = partial(parser.add_argument, type=int, default=SUPPRESS, metavar="N")
    option("--given", help="test users reveal N items each, and the rest of theirs are held out")
    option("--test-users", help="with --given (default: a fifth)")
    option("--train-users", help="with --given (default: all the others)")


def add_situation(parser: ArgumentParser) -> None:
    add_list(parser, "--context", "NAME=VALUE", "the situation, such as Time=Weekend")


def add_hide(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--hide", choices=["all", "situation"], default=SUPPRESS, help="with context: which of a user's items"
    )


def add_text(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        type=number_or_name,
        action="append",
        metavar="COL",
        help="its column of text, or else the log's; repeat for more",
    )


def add_columns(parser: ArgumentParser, *roles: str) -> None:
    for role in roles:
        parser.add_argument(
            f"--{role}",
            type=number_or_name,
            metavar="COL",
            help=f"the {role} column, by name or by position from 0",
        )
    add_encoding(parser)


def add_reading(parser: ArgumentParser) -> None:
    add_columns(parser, "user", "item", "value", "time")
    add_list(
        parser,
        "--context",
        "COL",
        "columns of context, or parts of the time such as time:weekend",
        type=number_or_name,
    )
    parser.add_argument(
        "--time-format", metavar="PATTERN", help="such as %%d/%%m/%%Y, if the spelling is ambiguous"
    )
    parser.add_argument("--decimal", metavar="MARK", help="the decimal mark, if values read two ways")
    parser.add_argument("--binary", action="store_true", help="count each pair once, whatever its value")
    parser.add_argument(
        "--feedback", choices=["counts", "ratings"], help="repeats add up, or the latest one stands"
    )
    parser.add_argument(
        "--like-threshold",
        type=float,
        metavar="R",
        help="the lowest rating that is a liking (default: midpoint)",
    )
    parser.add_argument("--returns", choices=["error", "drop", "net"], help="negative counts (default: net)")
    parser.add_argument(
        "--missing", choices=["error", "drop"], help="blank ids and values (default: drop blank users only)"
    )
