"""The fit's options are declared once, and reach Python, the command line and the model file."""

import inspect

import pytest

import probrec as pr
from probrec.cli.parser import build_parser
from probrec.inference.options import OPTIONS


def test_python_shows_each_option():
    assert list(inspect.signature(pr.fit).parameters) == ["model", "data", *OPTIONS]
    assert all(f"{name}: " in pr.fit.__doc__ for name in OPTIONS)
    with pytest.raises(TypeError, match="chain"):
        pr.fit(pr.models.Popular(), pr.datasets.shop(5), chain=2)


def test_the_command_line_passes_on_only_what_is_given():
    flags = "--batch-size 7 --bulk inf --devices all --stream"
    given = vars(build_parser().parse_args(f"fit log.csv -o model {flags}".split()))
    options = {name: value for name, value in given.items() if name in OPTIONS}
    assert options == {"batch_size": 7, "bulk": float("inf"), "devices": "all", "stream": True}


def test_the_file_records_what_a_refit_needs(shop_fit):
    assert shop_fit.training.options == {
        "method": None,
        "chains": 2,
        "steps": None,
        "dropout": 0.0,
        "tolerance": 3e-4,
        "batch_size": None,
        "bulk": None,
        "seed": 0,
    }
