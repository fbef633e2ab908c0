"""The commands and their flags. It imports nothing heavy, so that --help is instant."""

import re
from argparse import SUPPRESS, ArgumentParser
from functools import partial
from typing import Any

from probrec import __version__
from probrec.inference.options import OPTIONS

_DATA = "CSV, TSV, Parquet, Feather, JSON Lines or .xlsx files, a folder, or a zip archive"
_SPLITS = ["random", "user", "item", "pair", "time"]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="probrec", description="Probabilistic recommenders: from a log to ranked lists."
    )
    parser.add_argument("--version", action="version", version=f"probrec {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(
        name: str, summary: str, *, uses_model: bool = False, prints_table: bool = False
    ) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        if uses_model:
            sub.add_argument("file", metavar="FILE", help="a model written by probrec fit")
        if prints_table:
            sub.add_argument(
                "-o", "--output", metavar="OUT", help="a .csv, .tsv or .parquet file (default: print CSV)"
            )
        return sub

    demo = command("demo", "Fit a simulated shop or a public set, and show lists and scores.")
    demo.add_argument("name", nargs="?", metavar="NAME", help="a public set, such as ml-100k")

    command("models", "List the models and their settings.")

    split = command("split", "Split a file of interactions into a training and a test file.")
    split.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    split.add_argument("--train", required=True, metavar="OUT")
    split.add_argument("--test", required=True, metavar="OUT")
    split.add_argument("--test-size", type=float, default=SUPPRESS, metavar="P", help="(default: 0.2)")
    split.add_argument("--by", choices=_SPLITS, help="(default: random; with context, pair)")
    split.add_argument(
        "--folds", type=int, metavar="N", help="write N folds, as train-1.csv, test-1.csv and so on"
    )
    _add_given(split)
    split.add_argument("--seed", type=int, default=0, metavar="N")
    _add_reading(split)

    fit = command("fit", "Fit a model to a file of interactions, and save it.")
    fit.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    fit.add_argument("-o", "--output", required=True, metavar="FILE", help="where to save the model")
    fit.add_argument("--model", default="hpf", metavar="NAME", help="see probrec models (default: hpf)")
    _add_list(fit, "--set", "NAME=VALUE", "the model's settings, such as factors=50")
    _add_fit_options(fit, *OPTIONS)
    fit.add_argument("--coordinator", metavar="HOST:PORT", help="of process 0, to fit on several machines")
    _add_processes(fit)
    _add_reading(fit)
    _add_item_table(fit)

    update = command("update", "Add new rows, users and items to a model.", uses_model=True)
    update.add_argument("data", nargs="+", metavar="DATA", help=f"{_DATA}, read as the training rows were")
    update.add_argument("-o", "--output", metavar="FILE", help="where to save it (default: in its own place)")
    update.add_argument("--refit", action="store_true", default=None, help="fit all the rows anew")
    _add_reading(update)
    _add_item_table(update)

    tune = command("tune", "Search a model's settings on a validation part, and print each trial.")
    tune.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    tune.add_argument("--model", required=True, metavar="NAME", help="see probrec models")
    _add_list(tune, "--set", "NAME=VALUE", "settings to keep fixed")
    tune.add_argument("--budget", type=float, default=60, metavar="SECONDS", help="(default: 60)")
    tune.add_argument("--trials", type=int, default=100, metavar="N", help="the most to run (default: 100)")
    tune.add_argument("--validation", metavar="FILE", help="held-out rows (default: 15%% of DATA)")
    _add_fit_options(tune, "chains", "seed")
    tune.add_argument("-o", "--output", metavar="FILE", help="refit the best settings, and save that model")
    _add_reading(tune)
    _add_item_table(tune)

    add = command("add-items", "Let a text model score more items, with no refit.", uses_model=True)
    add.add_argument("items", metavar="ITEMS", help="a table of items and their text")
    add.add_argument("-o", "--output", required=True, metavar="FILE", help="where to save the larger model")
    add.add_argument("--item", "--item-key", type=_column, metavar="COL", help="its column of ids")
    _add_encoding(add)
    _add_text(add)
    _add_fit_options(add, "encoder")

    _add_comparing(command("compare", "Fit several models to the same splits, and score them side by side."))

    recommend = command("recommend", "List the best items for each user.", uses_model=True, prints_table=True)
    _add_length(recommend)
    _add_list(recommend, "--for", "ID", "these users only", dest="users")
    recommend.add_argument("--history", metavar="FILE", help="rows of new users, to list for in their place")
    recommend.add_argument("--titles", action="store_true", help="add each item's title")
    recommend.add_argument(
        "--candidates", metavar="FILE", help="the only items to list: one id a line, or a table"
    )
    recommend.add_argument(
        "--exclude", metavar="FILE", help="items never to list: one id a line, or a table, with users or not"
    )
    recommend.add_argument(
        "--rank-by",
        type=lambda text: float(text) if re.fullmatch(r"\d*\.\d+", text) else text,
        default="mean",
        metavar="HOW",
        help="mean, draw, or a quantile such as 0.9 (default: mean)",
    )
    recommend.add_argument("--seed", type=int, default=0, metavar="N", help="of --rank-by draw")
    _add_fit_options(recommend, "devices")
    _add_processes(recommend)
    _add_situation(recommend)
    _add_interval(recommend)
    _add_include_seen(recommend)
    _add_encoding(recommend)

    predict = command(
        "predict", "Give the expected value of (user, item) pairs.", uses_model=True, prints_table=True
    )
    predict.add_argument("pairs", metavar="PAIRS", help="a file with a user and an item column")
    predict.add_argument("--skip-unknown", action="store_true", help="leave out pairs with an unknown id")
    _add_situation(predict)
    _add_interval(predict)
    _add_columns(predict, "user", "item")

    similar = command(
        "similar", "List the items most like the given ones.", uses_model=True, prints_table=True
    )
    similar.add_argument("items", nargs="+", metavar="ITEM")
    _add_length(similar)

    explain = command(
        "explain", "Say what makes up a user's score of an item.", uses_model=True, prints_table=True
    )
    explain.add_argument("user", metavar="USER")
    explain.add_argument("item", metavar="ITEM")
    explain.add_argument("--by", choices=["items", "factors"], help="(default: past items, if the model can)")

    vectors = command(
        "vectors", "Write the vectors whose inner product is the score.", uses_model=True, prints_table=True
    )
    vectors.add_argument("side", choices=["users", "items"])

    factors = command("factors", "List the top items of each factor.", uses_model=True, prints_table=True)
    factors.add_argument("--words", action="store_true", help="a text model's top words instead")
    _add_length(factors)

    command("check", "Compare the training data with simulated copies.", uses_model=True, prints_table=True)

    report = command("report", "Write a page of plots, checks and top items.", uses_model=True)
    report.add_argument("-o", "--output", required=True, metavar="OUT", help="an .html file")
    report.add_argument("--test", metavar="FILE", help="held-out rows, for scores and calibration")
    _add_reading(report)

    evaluate = command("evaluate", "Score a model on held-out rows.", uses_model=True, prints_table=True)
    evaluate.add_argument("test", nargs="+", metavar="TEST", help="files of held-out interactions")
    evaluate.add_argument("-k", type=int, default=10, help="the length of the lists (default: 10)")
    evaluate.add_argument("--metrics", nargs="+", default=SUPPRESS, metavar="NAME", help="(default: all)")
    _add_include_seen(evaluate)
    _add_by_group(evaluate)
    _add_reading(evaluate)
    return parser


def _add_comparing(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="files of interactions, or a .toml experiment file"
    )
    _add_list(
        parser, "--models", "MODEL", "such as hpf pfep:factors=50,dropout=0.3; gains are over the first"
    )
    _add_list(parser, "--study", "NAME", "of an experiment file, these studies only")
    parser.add_argument("--test", metavar="FILE", help="held-out rows, in place of a split")
    option = partial(parser.add_argument, default=SUPPRESS)
    option("--folds", type=int, metavar="N", help="cross-validate")
    option("--seeds", type=int, metavar="N", help="repeat with N splits and seeds (default: 1)")
    option(
        "--by",
        choices=_SPLITS,
        help="how to split; item tests new items (default: random; with context, pair)",
    )
    option("--test-size", type=float, metavar="P", help="(default: 0.2)")
    option("-k", type=int, nargs="+", help="the lengths of the lists (default: 10)")
    option("--metrics", nargs="+", metavar="NAME", help="(default: ndcg precision recall)")
    _add_fit_options(parser, "chains")
    option("--include-seen", action="store_true", help="let lists repeat a user's training items")
    _add_given(parser)
    _add_hide(parser)
    _add_by_group(parser)
    parser.add_argument("-o", "--output", metavar="OUT", help="all figures, as .csv, .tsv or .parquet")
    parser.add_argument("--plot", metavar="OUT", help="a .png, .svg or .pdf file; one for each study")
    _add_reading(parser)
    _add_item_table(parser)


def _add_by_group(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by-group", action="store_true", default=SUPPRESS, help="also warm, rare and cold items apart"
    )


def _add_fit_options(parser: ArgumentParser, *names: str) -> None:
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


def _add_list(parser: ArgumentParser, flag: str, metavar: str, summary: str, **options: Any) -> None:
    parser.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=summary, **options)


def _add_length(parser: ArgumentParser) -> None:
    parser.add_argument("-n", type=int, default=10, help="the length of a list (default: 10)")


def _add_interval(parser: ArgumentParser) -> None:
    parser.add_argument("--interval", type=float, metavar="P", help="add std, lower and upper, as for 0.9")


def _add_include_seen(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--include-seen", action="store_true", help="let lists repeat a user's training items"
    )
    _add_hide(parser)


def _add_encoding(parser: ArgumentParser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="of text that is not UTF-8, UTF-16 or cp1252")


def _column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_item_table(parser: ArgumentParser) -> None:
    parser.add_argument("--items", metavar="FILE", help="a table of items, with their text or features")
    parser.add_argument("--item-key", type=_column, metavar="COL", help="its column of ids")
    _add_text(parser)
    _add_list(parser, "--features", "COL", "its columns of labels, such as genres", type=_column)
    parser.add_argument("--users", metavar="FILE", help="a table of users and their attributes")
    parser.add_argument("--user-key", type=_column, metavar="COL", help="its column of ids")
    _add_list(parser, "--attributes", "COL", "its columns to use (default: all)", type=_column)


def _add_processes(parser: ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, default=1, metavar="N", help="that share out the users")
    parser.add_argument("--process-id", type=int, default=0, metavar="N", help="this one's, from 0")


def _add_given(parser: ArgumentParser) -> None:
    option = partial(parser.add_argument, type=int, default=SUPPRESS, metavar="N")
    option("--given", help="test users reveal N items each, and the rest of theirs are held out")
    option("--test-users", help="with --given (default: a fifth)")
    option("--train-users", help="with --given (default: all the others)")


def _add_situation(parser: ArgumentParser) -> None:
    _add_list(parser, "--context", "NAME=VALUE", "the situation, such as Time=Weekend")


def _add_hide(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--hide", choices=["all", "situation"], default=SUPPRESS, help="with context: which of a user's items"
    )


def _add_text(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--text",
        type=_column,
        action="append",
        metavar="COL",
        help="its column of text, or else the log's; repeat for more",
    )


def _add_columns(parser: ArgumentParser, *roles: str) -> None:
    for role in roles:
        parser.add_argument(
            f"--{role}",
            type=_column,
            metavar="COL",
            help=f"the {role} column, by name or by position from 0",
        )
    _add_encoding(parser)


def _add_reading(parser: ArgumentParser) -> None:
    _add_columns(parser, "user", "item", "value", "time")
    _add_list(
        parser,
        "--context",
        "COL",
        "columns of context, or parts of the time such as time:weekend",
        type=_column,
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
