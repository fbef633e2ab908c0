import numpy as np
import pytest

import probrec as pr
from probrec.models import SkipGram
from probrec.testing import planted, planted_groups


@pytest.fixture(scope="module")
def fit():
    return pr.fit(SkipGram(dimensions=8, high_only=True), planted(ratings=True)[0])


@pytest.mark.parametrize("item", ["i0", "i1", "i2"])
def test_like_items_are_found(fit, item):
    assert planted_groups(fit.similar_items(item, 5)["similar"]) == planted_groups([item])


def test_a_new_user_is_the_mean_of_their_vectors(fit):
    vectors = fit.posterior["item_factors"].mean[0].astype(float)
    user = vectors[fit.items.indices(["i1", "i5", "i6"])].mean(0)
    found = fit.recommend(history=["i1", "i5", "i6"], n=20)
    np.testing.assert_allclose(found["score"], vectors[fit.items.indices(found["item"])] @ user, atol=1e-6)
