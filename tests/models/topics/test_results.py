"""What the results of LDA and pLSA do on the host, against dense float64 references."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats

import probrec as pr
from probrec.inference.updates import poisson
from probrec.models import LDA, PLSA
from probrec.models.topics.results import NO_PRIOR
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories

ALPHA = 0.4
ETA = 0.2


@pytest.fixture(scope="module")
def fits(small):
    return {model.name: pr.fit(model, small, chains=2, steps=100) for model in (LDA(3, ALPHA, ETA), PLSA(3))}


def counts_by_topic(counts, shares, topics):
    """Chains × users × items × topics, from chains × users × topics and chains × topics × items."""
    weights = shares[:, :, None] * topics.mT[:, None].astype(float) + 1e-300
    return counts[..., None] * weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize(("name", "alpha"), [("lda", ALPHA), ("plsa", NO_PRIOR)])
def test_fold_in_reaches_the_fixed_point_of_the_dense_update(small, fits, name, alpha, monkeypatch):
    result = fits[name].result
    topics = result.posterior["topics"].mean
    counts = small.matrix.toarray()
    shares = np.ones((2, 30, 3))
    for _ in range(2000):
        shares = alpha + counts_by_topic(counts, shares, topics).sum(2)
    shares /= shares.sum(2, keepdims=True)
    lengths = np.maximum(counts.sum(1, keepdims=True), 1)
    scores = lengths * (shares @ topics).mean(0)

    quick = result.fold_in(Histories.of(small.matrix)).scorer.scores(np.arange(30))
    assert np.abs(quick - scores).sum() < 0.05 * scores.sum()
    monkeypatch.setattr(poisson, "_FOLD_IN_STEPS", 2000)
    converged = result.fold_in(Histories.of(small.matrix))
    np.testing.assert_allclose(converged.posterior["user_topics"].mean, shares, atol=1e-3)
    np.testing.assert_allclose(converged.scorer.scores(np.arange(30)), scores, rtol=1e-3, atol=1e-3)


def test_one_user_folds_in_as_they_do_among_many(small, fits):
    result = fits["lda"].result
    alone = result.fold_in(Histories.of(small.matrix[[2]]))
    together = result.fold_in(Histories.of(small.matrix))
    np.testing.assert_allclose(alone.scorer.user_factors[0], together.scorer.user_factors[2], rtol=1e-4)


def test_the_factors_have_the_moments_of_the_dirichlets(small, fits):
    posterior = fits["lda"].posterior
    length = small.matrix[[2]].sum()
    shares = stats.dirichlet(posterior["user_topics"].concentration[1, 2].astype(float))
    np.testing.assert_allclose(posterior["counts.user_factors"].mean[1, 2], length * shares.mean(), rtol=1e-4)
    np.testing.assert_allclose(
        posterior["counts.user_factors"].variance[1, 2], length**2 * shares.var(), rtol=1e-4
    )
    topic = stats.dirichlet(posterior["topics"].concentration[1, 0].astype(float))
    np.testing.assert_allclose(posterior["counts.item_factors"].mean[1, :, 0], topic.mean(), rtol=1e-4)
    np.testing.assert_allclose(posterior["counts.item_factors"].variance[1, :, 0], topic.var(), rtol=1e-4)


def test_an_update_shares_new_counts_out_by_the_means(small, fits):
    """No two new entries have a user or an item in common, so each has a closed form."""
    result = fits["lda"].result
    shape = 31, 41
    new = sp.csr_array((np.float32([2, 3, 1]), ([0, 30, 5], [3, 9, 40])), shape)
    old = small.matrix.copy()
    old.resize(shape)
    updated = result.update(Change(old, old + new, new)).posterior

    one_more_user = (0, 0), (0, 1), (0, 0)
    one_more_item = (0, 0), (0, 0), (0, 1)
    users = np.pad(result.posterior["user_topics"].concentration, one_more_user, constant_values=ALPHA)
    topics = np.pad(result.posterior["topics"].concentration, one_more_item, constant_values=ETA)
    added = counts_by_topic(new.toarray(), users, topics / topics.sum(2, keepdims=True))
    np.testing.assert_allclose(updated["user_topics"].concentration, users + added.sum(2), rtol=1e-4)
    np.testing.assert_allclose(updated["topics"].concentration, topics + added.sum(1).mT, rtol=1e-4)


@pytest.mark.parametrize(("name", "alpha"), [("lda", ALPHA), ("plsa", NO_PRIOR)])
def test_a_past_item_is_credited_with_its_part_of_each_topic(small, fits, name, alpha):
    fit = fits[name]
    user = 2
    item = 11
    counts = small.matrix.toarray()
    shares = fit.posterior["user_topics"].mean
    topics = fit.posterior["topics"].mean
    by_topic = counts_by_topic(counts, shares, topics)[:, user]  # chains × past items × topics
    topic_scores = counts[user].sum() * shares[:, user] * topics[..., item]
    credit = by_topic / (alpha + by_topic.sum(1, keepdims=True))
    expected = (credit * topic_scores[:, None]).sum(2).mean(0)

    parts = fit.explain(user, item).items.iloc[:-1]
    np.testing.assert_allclose(parts["contribution"], expected[list(parts["item"])], rtol=1e-3, atol=1e-7)
