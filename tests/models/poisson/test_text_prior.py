"""What text models give to items with no counts."""

import numpyro.distributions as dist
import pandas as pd
import pytest

import probrec as pr
from probrec.models import PFEP
from probrec.testing import planted

NEW_ITEMS = {"claret": "red wine", "sencha": "green tea"}
TASTES = [("u0", "claret"), ("u1", "sencha")]
MISMATCHES = [("u0", "sencha"), ("u1", "claret")]


def assert_new_items_go_to_their_groups(fit):
    larger = fit.add_items(NEW_ITEMS)
    assert (larger.predict(TASTES)["prediction"] > 2 * larger.predict(MISMATCHES)["prediction"]).all()
    return larger


def test_a_variant_keeps_new_items_and_words():
    model = PFEP(4).with_priors(user_rate=dist.Gamma(2.0, 2.0))
    fit = pr.fit(model, planted()[0], chains=1, steps=5)
    assert_new_items_go_to_their_groups(fit)
    assert {"red", "wine"} & set(fit.top_words(2)["word"])


def test_point_factors_take_new_items_and_stay_as_they_are_in_an_update():
    fit = pr.fit(PFEP(4, prior="normal"), planted()[0], chains=1, seed=1)
    larger = assert_new_items_go_to_their_groups(fit)

    updated = larger.update(pd.DataFrame({"user": "fresh", "item": ["i0", "i4"]}), refit=False)
    wine, tea = updated.predict([("fresh", "claret"), ("fresh", "sencha")])["prediction"]
    assert wine > 2 * tea
    assert updated.scorer.item_factors == pytest.approx(larger.scorer.item_factors)
