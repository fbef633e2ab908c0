from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.cli.main import main
from probrec.evaluation.held_out import HeldOut
from probrec.models import EASE, Auto, Bias, ItemKNN
from probrec.models.ensembles import auto_engine as auto
from probrec.models.ensembles import stacking
from probrec.selection import tune as tuning
from probrec.serving.scorers import FactorScorer
from probrec.testing import planted


@pytest.fixture
def clock(monkeypatch):
    """Each fit takes a second, and nothing else takes any time."""
    clock = SimpleNamespace(now=0.0)

    def slow_fit(*arguments, **options):
        clock.now += 1
        return pr.fit(*arguments, **options)

    for module in (tuning, auto):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(tuning, "fit", slow_fit)
    return clock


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


def test_a_stack_joins_what_helps_and_drops_noise(shop, shop_fit):
    scorer, rng = shop_fit.scorer, np.random.default_rng(0)
    halves = [
        FactorScorer(scorer.user_factors[:, part], scorer.item_factors[:, part])
        for part in (slice(4), slice(4, 8))
    ]
    noise = FactorScorer(*(rng.standard_normal((size, 8), np.float32) for size in scorer.shape))
    held_out = HeldOut.align(shop[1], shop_fit.users, shop_fit.items, shop_fit.observed)
    weights = stacking.ranking_weights([([*halves, noise], held_out)])
    assert min(weights[:2]) > 0.3 > 0.1 > abs(weights[2])


def test_auto_keeps_to_its_budget_and_says_what_it_chose(shop, clock):
    fit = pr.fit(Auto(40, "ease,popular,user-knn"), shop[0])
    assert 25 < clock.now <= 40
    assert "× ease regularization=" in str(fit)
    alone, stacked = (pr.evaluate(f, shop[1])["ndcg@10"] for f in (pr.fit(EASE(), shop[0]), fit))
    assert stacked > 0.98 * alone


def test_auto_leaves_out_what_would_overrun(clock):
    wide = pr.Interactions.from_sparse(sp.random_array((20_000, 20_000), density=1e-4, rng=0))
    assert "no time for ease" in str(pr.fit(Auto(60, ["popular", "ease"]), wide))


def test_auto_on_ratings_both_ranks_and_predicts(clock, tmp_path):
    train, test = planted(ratings=True)
    pr.fit(Auto(6, "mf,ease"), train).save(tmp_path / "model")
    assert pr.evaluate(pr.load(tmp_path / "model"), test)["rmse"] < 0.6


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
