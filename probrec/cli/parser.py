"""The commands and their flags. It imports nothing heavy, so that --help is instant."""

import re
from argparse import SUPPRESS, ArgumentParser
from functools import partial

from probrec import __version__
from probrec.cli import flags
from probrec.inference.options import OPTIONS, number_or_name

_DATA = "CSV, TSV, Parquet, Feather, JSON Lines or .xlsx files, a folder, or a zip archive"
_SPLITS = ["random", "user", "item", "pair", "time"]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="probrec", description="Probabilistic recommenders: from a log to ranked lists."
    )
    parser.add_argument("--version", action="version", version=f"probrec {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    for name, (summary, add_arguments) in _COMMANDS.items():
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _quantile_or_word(text: str) -> float | str:
    return float(text) if re.fullmatch(r"\d*\.\d+", text) else text


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="a public set, such as ml-100k")


def _models(parser: ArgumentParser) -> None:
    """It takes no arguments."""


def _split(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    parser.add_argument("--train", required=True, metavar="OUT")
    parser.add_argument("--test", required=True, metavar="OUT")
    parser.add_argument("--test-size", type=float, default=SUPPRESS, metavar="P", help="(default: 0.2)")
    parser.add_argument("--by", choices=_SPLITS, help="(default: random; with context, pair)")
    parser.add_argument(
        "--folds", type=int, metavar="N", help="write N folds, as train-1.csv, test-1.csv and so on"
    )
    flags.add_given(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    flags.add_reading(parser)


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="where to save the model")
    parser.add_argument("--model", default="hpf", metavar="NAME", help="see probrec models (default: hpf)")
    flags.add_list(parser, "--set", "NAME=VALUE", "the model's settings, such as factors=50")
    flags.add_fit_options(parser, *OPTIONS)
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="of process 0, to fit on several machines")
    flags.add_processes(parser)
    flags.add_reading(parser)
    flags.add_item_table(parser)


def _update(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    parser.add_argument("data", nargs="+", metavar="DATA", help=f"{_DATA}, read as the training rows were")
    parser.add_argument("-o", "--output", metavar="FILE", help="where to save it (default: in its own place)")
    parser.add_argument("--refit", action="store_true", default=None, help="fit all the rows anew")
    flags.add_reading(parser)
    flags.add_item_table(parser)


def _tune(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    parser.add_argument("--model", required=True, metavar="NAME", help="see probrec models")
    flags.add_list(parser, "--set", "NAME=VALUE", "settings to keep fixed")
    parser.add_argument("--budget", type=float, default=60, metavar="SECONDS", help="(default: 60)")
    parser.add_argument("--trials", type=int, default=100, metavar="N", help="the most to run (default: 100)")
    parser.add_argument("--validation", metavar="FILE", help="held-out rows (default: 15%% of DATA)")
    flags.add_fit_options(parser, "chains", "seed")
    parser.add_argument("-o", "--output", metavar="FILE", help="refit the best settings, and save that model")
    flags.add_reading(parser)
    flags.add_item_table(parser)


def _add_items(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    parser.add_argument("items", metavar="ITEMS", help="a table of items and their text")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="where to save the larger model"
    )
    parser.add_argument("--item", "--item-key", type=number_or_name, metavar="COL", help="its column of ids")
    flags.add_encoding(parser)
    flags.add_text(parser)
    flags.add_fit_options(parser, "encoder")


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="files of interactions, or a .toml experiment file"
    )
    flags.add_list(
        parser, "--models", "MODEL", "such as hpf pfep:factors=50,dropout=0.3; gains are over the first"
    )
    flags.add_list(parser, "--study", "NAME", "of an experiment file, these studies only")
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
    flags.add_fit_options(parser, "chains")
    option("--include-seen", action="store_true", help="let lists repeat a user's training items")
    flags.add_given(parser)
    flags.add_hide(parser)
    flags.add_by_group(parser)
    parser.add_argument("-o", "--output", metavar="OUT", help="all figures, as .csv, .tsv or .parquet")
    parser.add_argument("--plot", metavar="OUT", help="a .png, .svg or .pdf file; one for each study")
    flags.add_reading(parser)
    flags.add_item_table(parser)


def _recommend(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    flags.add_length(parser)
    flags.add_list(parser, "--for", "ID", "these users only", dest="users")
    parser.add_argument("--history", metavar="FILE", help="rows of new users, to list for in their place")
    parser.add_argument("--titles", action="store_true", help="add each item's title")
    parser.add_argument(
        "--candidates", metavar="FILE", help="the only items to list: one id a line, or a table"
    )
    parser.add_argument(
        "--exclude", metavar="FILE", help="items never to list: one id a line, or a table, with users or not"
    )
    parser.add_argument(
        "--rank-by",
        type=_quantile_or_word,
        default="mean",
        metavar="HOW",
        help="mean, draw, or a quantile such as 0.9 (default: mean)",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of --rank-by draw")
    flags.add_fit_options(parser, "devices")
    flags.add_processes(parser)
    flags.add_situation(parser)
    flags.add_interval(parser)
    flags.add_include_seen(parser)
    flags.add_encoding(parser)


def _predict(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    parser.add_argument("pairs", metavar="PAIRS", help="a file with a user and an item column")
    parser.add_argument("--skip-unknown", action="store_true", help="leave out pairs with an unknown id")
    flags.add_situation(parser)
    flags.add_interval(parser)
    flags.add_columns(parser, "user", "item")


def _similar(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    parser.add_argument("items", nargs="+", metavar="ITEM")
    flags.add_length(parser)


def _explain(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    parser.add_argument("user", metavar="USER")
    parser.add_argument("item", metavar="ITEM")
    parser.add_argument("--by", choices=["items", "factors"], help="(default: past items, if the model can)")


def _vectors(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    parser.add_argument("side", choices=["users", "items"])


def _factors(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    parser.add_argument("--words", action="store_true", help="a text model's top words instead")
    flags.add_length(parser)


def _check(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)


def _report(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="an .html file")
    parser.add_argument("--test", metavar="FILE", help="held-out rows, for scores and calibration")
    flags.add_reading(parser)


def _evaluate(parser: ArgumentParser) -> None:
    flags.add_model_file(parser)
    flags.add_table_output(parser)
    parser.add_argument("test", nargs="+", metavar="TEST", help="files of held-out interactions")
    parser.add_argument("-k", type=int, default=10, help="the length of the lists (default: 10)")
    parser.add_argument("--metrics", nargs="+", default=SUPPRESS, metavar="NAME", help="(default: all)")
    flags.add_include_seen(parser)
    flags.add_by_group(parser)
    flags.add_reading(parser)


_COMMANDS = {
    "demo": ("Fit a simulated shop or a public set, and show lists and scores.", _demo),
    "models": ("List the models and their settings.", _models),
    "split": ("Split a file of interactions into a training and a test file.", _split),
    "fit": ("Fit a model to a file of interactions, and save it.", _fit),
    "update": ("Add new rows, users and items to a model.", _update),
    "tune": ("Search a model's settings on a validation part, and print each trial.", _tune),
    "add-items": ("Let a text model score more items, with no refit.", _add_items),
    "compare": ("Fit several models to the same splits, and score them side by side.", _compare),
    "recommend": ("List the best items for each user.", _recommend),
    "predict": ("Give the expected value of (user, item) pairs.", _predict),
    "similar": ("List the items most like the given ones.", _similar),
    "explain": ("Say what makes up a user's score of an item.", _explain),
    "vectors": ("Write the vectors whose inner product is the score.", _vectors),
    "factors": ("List the top items of each factor.", _factors),
    "check": ("Compare the training data with simulated copies.", _check),
    "report": ("Write a page of plots, checks and top items.", _report),
    "evaluate": ("Score a model on held-out rows.", _evaluate),
}
