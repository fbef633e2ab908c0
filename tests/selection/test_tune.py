"""`tune`."""

import pandas as pd
import pytest

import probrec as pr
from probrec.cli.main import main
from probrec.models import EASE, Bias, ItemKNN
from probrec.testing import planted


def test_the_best_trial_is_returned_with_its_true_score(shop):
    found = pr.tune(EASE(1e-2), *shop, trials=8, space={"regularization": (1.0, 1000.0)})
    assert found.score == found.trials["ndcg@10"].max() > 1.2 * found.trials.loc[0, "ndcg@10"]
    assert found.score == pytest.approx(pr.evaluate(pr.fit(found.model, shop[0]), shop[1])["ndcg@10"])


def test_given_settings_stay_and_the_budget_holds(shop, clock):
    found = pr.tune(ItemKNN(neighbours=7), shop[0], budget=4.5)
    assert (found.model.neighbours, len(found.trials), clock.now) == (7, 4, 4)


def test_ratings_are_tuned_for_the_least_error():
    found = pr.tune(Bias(), planted(ratings=True)[0], trials=4)
    assert found.score == found.trials["rmse"].min() < found.trials["rmse"].max()


def test_the_command_line(shop, tmp_path, capsys):
    shop[0].to_frame().to_csv(tmp_path / "log.csv", index=False)
    assert (
        main(
            ["tune", str(tmp_path / "log.csv"), "--model", "ease", "--trials", "3", "-o", str(tmp_path / "m")]
        )
        == 0
    )
    (tmp_path / "out").write_text(capsys.readouterr().out)
    best = pd.read_csv(tmp_path / "out").iloc[0]
    assert pr.load(tmp_path / "m").training.settings["regularization"] == pytest.approx(
        best["regularization"], rel=0.2
    )
