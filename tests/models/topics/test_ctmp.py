"""CTMP's updates, against dense float64 references."""

import numpy as np
import pytest
from support import count_compilations, points

import probrec as pr
from probrec.inference.start import neighbourhood_counts
from probrec.models import CTMP
from probrec.models.topics.word_topics import fit_word_topics
from probrec.sparse.csr import with_data

K = 3
WORDS = np.random.default_rng(0).poisson(0.6, (39, 12))


@pytest.fixture(scope="module")
def data(small):
    return small.without_unused_items().with_words(WORDS)


@pytest.fixture(scope="module")
def fit(data):
    return pr.fit(CTMP(K), data, chains=2, steps=5)


def normalised(counts):
    return counts / counts.sum(1, keepdims=True)


def em_shares(words, shares, topics):
    return normalised(1 / K + shares * ((words / (shares @ topics)) @ topics.T))


def em_topics(words, shares, topics):
    return normalised(0.01 + topics * (shares.T @ (words / (shares @ topics))))


@pytest.mark.parametrize("exact", [True, False])
def test_the_topics_update(data, exact):
    model = CTMP(K, exact_topics=exact)
    words = model.encode(data).words.toarray()
    engine = model.coordinate_ascent(data)
    state = engine.init(np.random.default_rng(0))
    old_topics = points(engine.posterior(state))["topics"].astype(float)
    state, _ = engine.advance(state, 1)
    after = points(engine.posterior(state))
    shares = after["item_topics"].astype(float)
    expected = em_topics(words, shares, old_topics) if exact else normalised(0.01 + shares.T @ words)
    np.testing.assert_allclose(after["topics"], expected, rtol=1e-4)


def test_the_start_is_smoothed_em_on_the_text(data):
    text = CTMP(K).encode(data)
    text_counts, word_counts = neighbourhood_counts(text.words, K, np.random.default_rng(0))
    words = text.words.toarray().astype(float)
    shares = normalised(1 / K + text_counts)
    topics = normalised(0.01 + word_counts.T)
    for _ in range(30):
        topics = em_topics(words, shares, topics)
        shares = em_shares(words, shares, topics)
    found = fit_word_topics(text.words, text.on_device().words, K, np.random.default_rng(0))
    np.testing.assert_allclose(found.shares, shares, atol=1e-4)
    np.testing.assert_allclose(found.topics.T, topics, atol=1e-4)


def test_a_new_items_factors_are_its_texts_shares_of_the_topics(data, fit):
    larger = fit.add_items({"new": data.titles.iloc[0]})
    words = CTMP(K).encode(data).words[[0]].toarray().astype(float)
    for chain, topics in enumerate(fit.posterior["topics"].mean):
        shares = np.full((1, K), 1 / K)
        for _ in range(30):
            shares = em_shares(words, shares, topics)
        np.testing.assert_allclose(larger.posterior["item_topics"].mean[chain, -1:], shares, atol=1e-5)
        np.testing.assert_allclose(larger.posterior["item_factors"].mean[chain, -1:], shares, atol=1e-5)


def test_a_word_scores_its_chance_in_the_topic(fit):
    best = fit.top_words(1)["score"].to_numpy()
    np.testing.assert_allclose(best, fit.posterior["topics"].mean.max(2).ravel())


def test_a_second_fit_compiles_nothing(data, fit):
    other_counts = with_data(data.matrix, data.matrix.data + 1)
    other = pr.Interactions.from_sparse(other_counts).with_words(WORDS)
    with count_compilations() as compiled:
        pr.fit(CTMP(K, alpha=1.5, ope_steps=3, strength=2), other, chains=1, steps=12, seed=1)
    assert compiled == []
