from dataclasses import replace

import pytest

import probrec as pr
from probrec.data.model_data import ModelData
from probrec.diagnostics.sbc import rank_truths

MODEL = pr.models.HPF(
    1, hierarchical=False, user_shape=2.0, item_shape=2.0, mean_user_rate=1.0, mean_item_rate=1.0
)
FIT_OPTIONS = {"chains": 1, "steps": 30}


def test_the_right_prior_gives_uniform_ranks():
    summary = pr.sbc(MODEL, users=4, items=4, runs=30, **FIT_OPTIONS).summary
    assert (summary["p_value"] > 0.01).all()


def test_a_wrong_prior_does_not():
    too_sure = replace(MODEL, user_shape=50.0, item_shape=50.0, mean_user_rate=100.0, mean_item_rate=100.0)

    def fit(data, seed):
        return pr.fit(too_sure, data, seed=seed, **FIT_OPTIONS).fitted

    blank = ModelData(None, n_users=4, n_items=4)
    summary = rank_truths(MODEL, blank, fit, runs=30, seed=0).summary
    assert summary.loc["total", "p_value"] < 1e-6


@pytest.mark.parametrize("model", [pr.models.EASE(), pr.models.WMF()], ids=lambda model: model.name)
def test_a_model_that_is_not_of_counts_is_refused(model):
    with pytest.raises(pr.InputError, match="no posterior of factors"):
        pr.sbc(model)
