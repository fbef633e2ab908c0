"""`auto`, and the weights of its stack."""

import numpy as np
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.evaluation.held_out import HeldOut
from probrec.models import EASE, Auto
from probrec.models.ensembles import stacking
from probrec.serving.scorers import FactorScorer
from probrec.testing import planted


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


@pytest.mark.slow
def test_auto_on_ratings_both_ranks_and_predicts(clock, tmp_path):
    train, test = planted(ratings=True)
    pr.fit(Auto(6, "mf,ease"), train).save(tmp_path / "model")
    assert pr.evaluate(pr.load(tmp_path / "model"), test)["rmse"] < 0.6
