import sys
from dataclasses import replace

import numpy as np
import pytest
from support import points

import probrec as pr
from probrec.models import TextAutoencoder
from probrec.serving.histories import Histories
from probrec.testing import planted

TRAIN, TEST = planted()


@pytest.fixture(scope="module")
def titles_alone(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "vectors.txt"
    path.write_text("red 1 0 0 0\ngreen 0 1 0 0\nblue 0 0 1 0\nbrown 0 0 0 1\n")
    model = TextAutoencoder(width=16, ratings=False, genres=False, loss="squared", encoder=path)
    return pr.fit(model, TRAIN, optimizer="rmsprop")


@pytest.fixture(scope="module")
def ratings_and_genres():
    return pr.fit(TextAutoencoder(width=8, titles=False), TRAIN, steps=3, chains=2)


def test_titles_alone_reveal_tastes_through_word_vectors(titles_alone):
    assert pr.evaluate(titles_alone, TEST)["ndcg@10"] > 0.5


@pytest.mark.parametrize("branches", ["titles_alone", "ratings_and_genres"])
def test_numpy_codes_the_training_users_as_the_network_did(branches, request):
    fit = request.getfixturevalue(branches)
    everyone = np.arange(120)  # the last has no rows
    folded = fit.fitted.result.fold_in(Histories.of(TRAIN.matrix))
    np.testing.assert_allclose(folded.scorer.scores(everyone), fit.scorer.scores(everyone), atol=1e-4)


def test_a_new_user_is_the_code_of_their_row(ratings_and_genres):
    sites = points(ratings_and_genres.posterior)

    def dense(name, units):
        return (
            units @ sites[f"network$params.coder.{name}.kernel"] + sites[f"network$params.coder.{name}.bias"]
        )

    history = TRAIN.matrix[[7]]
    items = history.indices
    embedded = sites["network$params.coder.ratings.embedding"][items].sum(0, dtype=float) / len(items) ** 0.5
    of_ratings = embedded + dense("inner.1", dense("inner.0", embedded).clip(min=0))
    of_genres = dense("side", sites["item_side"][items].mean(0, dtype=float)).clip(min=0)
    code = np.tanh(dense("encoder", np.concatenate([of_ratings, of_genres])))
    folded = ratings_and_genres.fitted.result.fold_in(Histories.of(history))
    np.testing.assert_allclose(points(folded.posterior)["user_factors"][0], code, atol=1e-5)


def test_what_is_missing_is_named(monkeypatch):
    bare = replace(TRAIN, titles=None, features=None)
    with pytest.raises(pr.InputError, match="--features"):
        pr.fit(TextAutoencoder(genres=True), bare)
    with pytest.raises(pr.InputError, match="At least one branch"):
        pr.fit(TextAutoencoder(ratings=False), bare)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(pr.InputError, match=r'pip install ".\[bert\]"'):
        pr.fit(TextAutoencoder(), TRAIN, encoder="all-MiniLM-L6-v2")
