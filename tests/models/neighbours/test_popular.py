"""Popularity, against a count of users."""

import numpy as np
from support import all_scores

import probrec as pr
from probrec.models import Popular
from probrec.serving.histories import Histories


def test_known_and_new_users_get_each_items_share_of_the_users(small):
    shares = (small.matrix.toarray() > 0).mean(0)
    fit = pr.fit(Popular(), small)
    np.testing.assert_allclose(all_scores(fit), np.tile(shares, (small.n_users, 1)), rtol=1e-6)
    folded = fit.fitted.result.fold_in(Histories.of(small.matrix[:2]))
    np.testing.assert_allclose(folded.scorer.scores(np.arange(2)), [shares, shares], rtol=1e-6)
