import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import example

import probrec as pr
from probrec.testing import planted

FOLDER = Path(__file__).parents[1] / "examples"
CLAIMS = {
    "new_prior": lambda names: names["scores"]["variant"] > 0.95 * names["scores"]["usual"],
    "new_likelihood": lambda names: abs(names["estimate"] - names["LOST"]) < 0.03,
    "neural_prior": lambda names: (
        names["neighbours"].str.contains("tent|bag|stove|torch|hammock|filter").sum() >= 3
    ),
    "diagnosis": lambda names: names["comparison"].index[0] == "negative-binomial",
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CLAIMS)
def test_an_example_shows_what_it_claims(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CLAIMS[name](runpy.run_path(str(FOLDER / f"{name}.py")))


GALLERY = [path.stem for path in sorted(FOLDER.glob("*.py")) if path.stem not in CLAIMS]


def small_data_for(name):
    if name.endswith("ratings"):
        return planted(ratings=True)[0]
    shop = pr.datasets.shop(300)
    days = pd.Timestamp("2027-01-01") + pd.to_timedelta(
        np.random.default_rng(0).integers(60, size=len(shop)), "D"
    )
    return pr.read(shop.to_frame().assign(time=days)).with_items(shop.titles)


@pytest.mark.slow
@pytest.mark.parametrize("name", GALLERY)
def test_a_variant_of_the_gallery_comes_near_the_built_in_model(name):
    figures = example(name).study(small_data_for(name))
    variant = figures["variant"]
    built_in = list(figures.values())[-1]
    assert figures.get("correlation with the planted influence", 1) > 0.6
    most_error = 1.3 if name == "ordinal_ratings" else 1.15
    assert variant < most_error * built_in if name.endswith("ratings") else variant > 0.75 * built_in


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("logistic_mf", 0.34, 1),
        ("mult_vae", 0.41, 1),
        ("gaussian_ratings", 0, 0.92),
        ("ordinal_ratings", 0, 0.95),
    ],
)
def test_the_gallerys_figures_on_movielens(public, name, least, most):
    assert least <= example(name).study(public("ml-100k"), seed=1)["variant"] <= most
