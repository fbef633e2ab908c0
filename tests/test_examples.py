import runpy
from pathlib import Path

import pytest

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
@pytest.mark.parametrize("name", [path.stem for path in sorted(FOLDER.glob("*.py"))])
def test_an_example_shows_what_it_claims(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CLAIMS[name](runpy.run_path(str(FOLDER / f"{name}.py")))
