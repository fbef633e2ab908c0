from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from support import points

import probrec as pr
from probrec.models import ProfileDNN
from probrec.models.neural import profiles
from probrec.models.neural.pairs import standard_pairs
from probrec.models.neural.profile_dnn import ProfileInputs
from probrec.serving.histories import Histories
from probrec.testing import planted

TRAIN, _ = planted(ratings=True)


def test_a_rating_is_not_in_its_own_profiles():
    """Its features are those of the same pair in data that lacks it."""
    model = ProfileDNN()
    ratings = standard_pairs(TRAIN)
    vectors = np.random.default_rng(0).standard_normal((60, 4)).astype(np.float32)
    inputs = ProfileInputs.of(ratings, vectors)
    for row in (0, 77, 500):
        is_other = np.arange(ratings.nnz) != row
        others = sp.coo_array(
            (ratings.data[is_other], (ratings.row[is_other], ratings.col[is_other])), (120, 60)
        )
        without = replace(
            inputs,
            user_sums=profiles.user_sums(others, vectors, inputs.item_means),
            item_sums=profiles.item_sums(others, inputs.user_means),
        )
        pair = inputs.users[[row]], inputs.items[[row]]
        found = model.features(inputs, *pair, left_out=inputs.values[[row]])
        expected = model.features(without, *pair)
        np.testing.assert_allclose(found.user.profiles, expected.user.profiles, atol=1e-5)
        np.testing.assert_allclose(found.item.profiles, expected.item.profiles, atol=1e-5)


def profile_of(sites, items, ratings):
    """One user's, from its definition and in float64."""
    mean, spread, _, _ = sites["ratings.scale"]
    standard = (ratings.astype(float) - mean) / spread
    offsets = standard - sites["item_means"][items]
    count = len(items) + 4
    statistics = [4 * standard.sum() / count, 4 * offsets.sum() / count, 2 / count**0.5]
    vectors = sites["item_vectors"][items] * sites["item_vectors"].shape[1] ** 0.5
    high = vectors[standard > 0]
    low = vectors[standard <= 0]
    return np.concatenate([statistics, high.sum(0) / (len(high) + 2), low.sum(0) / (len(low) + 2)])


def test_new_users_are_the_tower_of_their_profiles():
    fit = pr.fit(ProfileDNN(dimensions=8, width=8, factors=3), TRAIN, steps=3, chains=2)
    everyone = np.arange(120)  # the last has no rows
    folded = fit.fitted.result.fold_in(Histories.of(TRAIN.matrix))
    np.testing.assert_allclose(folded.scorer.scores(everyone), fit.scorer.scores(everyone), atol=1e-4)

    sites = points(fit.posterior)
    history = TRAIN.matrix[[7]]
    layer = "network$params.user.of_numbers"
    outputs = (
        profile_of(sites, history.indices, history.data) @ sites[f"{layer}.kernel"] + sites[f"{layer}.bias"]
    )
    found = points(folded.posterior)
    np.testing.assert_allclose(found["user_hidden"][7], outputs[:8], atol=1e-5)
    np.testing.assert_allclose(found["user_factors"][7], outputs[8:11] / 4, atol=1e-5)
    np.testing.assert_allclose(found["user_bias"][7], outputs[11:] / 4, atol=1e-5)
