"""What holds across the families."""

import pandas as pd
import pytest

import probrec as pr
from probrec.models import BPR, EASE, LDA, MF, WMF, Bias, ItemKNN
from probrec.testing import planted


@pytest.mark.parametrize("model", [EASE(), WMF(4, 3.0), LDA(4), MF(4)])
def test_similar_items_are_of_one_group(model):
    assert {
        int(item[1:]) % 4
        for item in pr.fit(model, planted(model.predicts_ratings)[0]).similar_items("i1", 5)["similar"]
    } == {1}


@pytest.mark.parametrize("model", [Bias(), ItemKNN()])
def test_repeated_ratings_are_never_added(model):
    data = pr.read(pd.DataFrame({"user": list("aaabb"), "item": list("xxyxy"), "value": [4, 4, 4, 3, 4]}))
    fit = pr.fit(model, data if model.predicts_ratings else data.as_ratings())
    assert fit.observed.max() == 4
    assert pr.evaluate(fit, data, metrics="mae", include_seen=True)["mae"] < 1
    with pytest.raises(pr.InputError, match="every value is 1"):
        pr.fit(MF(), data.binary())


def test_options_that_do_not_apply_are_refused(small):
    for model, options in (
        (WMF(), {"method": "gibbs"}),
        (BPR(), {"method": "nuts"}),
        (EASE(), {"chains": 2}),
    ):
        with pytest.raises(pr.InputError, match=model.name):
            pr.fit(model, small, **options)
    with pytest.raises(pr.InputError, match="expected counts"):
        pr.evaluate(pr.fit(EASE(), small), small, metrics="log_likelihood", include_seen=True)


@pytest.mark.parametrize(
    ("model", "metric", "peer"),
    [
        (pr.models.Popular(), "ndcg", 0.215),
        (EASE(500), "ndcg", 0.441),
        (WMF(32, 20, 1), "ndcg", 0.447),
        (Bias(), "rmse", 0.944),
        (ItemKNN(shrinkage=0), "rmse", 0.939),
    ],
)
def test_the_peers_figures_on_movielens(public, model, metric, peer):
    data = public("ml-100k")
    found = pr.compare([model], data.binary() if metric == "ndcg" else data, metrics=metric)
    assert found.scores["mean"].item() == pytest.approx(peer, abs=0.005)
