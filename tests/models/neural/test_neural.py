import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

import probrec as pr
from probrec.inference.svi.networks import blank_weights
from probrec.inference.weights import weights_from
from probrec.models import ConvMF, NeuMF, ProfileDNN, SkipGram, TextAutoencoder
from probrec.models.gaussian.mf import Scale
from probrec.models.gaussian.wmf_engine import improve
from probrec.models.neural.base import NETWORK_SITE
from probrec.testing import planted

RATED = planted(ratings=True)
VECTORS = np.random.default_rng(0).standard_normal((60, 4)).astype(np.float32)


def test_a_rating_is_not_in_its_own_profiles():
    """Its features are those of the same pair in data that lacks it."""
    model = ProfileDNN()
    inputs = model.with_profiles(model.inputs(RATED[0]), VECTORS)
    for row in (0, 77, 500):
        pair = [inputs[name][[row]] for name in ("users", "items", "values")]
        others = {name: np.delete(inputs[name], row) for name in ("users", "items", "values")}
        expected = model.features(model.with_profiles(inputs | others, VECTORS), *pair[:2])
        for found, wanted in zip(model.features(inputs, *pair), expected, strict=True):
            np.testing.assert_allclose(found[1], wanted[1], atol=1e-5)


def test_the_scorer_is_the_network_of_the_declaration():
    model, train = NeuMF(task="ratings", activation="sigmoid", drop_rate=0, width=8, factors=3), RATED[0]
    fit, inputs = (
        pr.fit(model, train, steps=5, chains=2, validation=RATED[1]),
        jax.device_put(model.inputs(train)),
    )
    outputs, scale = [], Scale.of(train.matrix.data, True)
    for chain in range(2):
        weights = {
            NETWORK_SITE: weights_from(fit.posterior, NETWORK_SITE, blank_weights(model, inputs), chain)
        }
        trace = handlers.trace(handlers.substitute(model, weights)).get_trace(inputs, jnp.arange(50))
        outputs.append(scale.mean + scale.spread * trace["ratings"]["fn"].loc)
    found = fit.scorer.predict(np.asarray(inputs["users"][:50]), np.asarray(inputs["items"][:50]))
    np.testing.assert_allclose(found, np.mean(outputs, 0), atol=1e-4)


@pytest.mark.parametrize("task", ["ratings", "lists"])
def test_convmf_solves_for_the_mode_of_its_declaration(task):
    model = ConvMF(task=task, factors=4, filters=2, embedding=2, drop_rate=0).resolve(RATED[0])
    inputs, theta = model.inputs(RATED[0]), np.random.default_rng(1).random((120, 4), np.float32)
    inputs = jax.device_put(inputs)

    @pr.jit
    def slopes(beta):
        def density(beta):
            return log_density(
                handlers.seed(model, 0), (inputs,), {}, {"user_factors": theta, "item_factors": beta}
            )

        gradient, trace = jax.grad(density, has_aux=True)(beta)[0], density(beta)[1]
        return gradient, trace["item_factors"]["fn"].base_dist.loc

    (before, centres), beta = slopes(VECTORS), jnp.array(VECTORS)
    for _ in range(12):
        beta = improve(
            inputs["counts"].by_item, beta, theta, model.confidence, model.item_regularization, 4, centres
        )[0]
    assert np.abs(slopes(beta)[0]).max() < 1e-4 * np.abs(before).max()


def test_convmf_rates_new_items_from_their_text(tmp_path):
    pr.fit(ConvMF(factors=6), RATED[0]).save(tmp_path / "model")
    fit = pr.load(tmp_path / "model").add_items({"tea": "green tea", "wine": "Red wine", "blank": ""})
    ratings = fit.predict([("u0", "wine"), ("u1", "tea"), ("u0", "tea"), ("u1", "wine"), ("u3", "i59")])[
        "prediction"
    ]
    assert min(ratings[[0, 1, 4]]) > max(ratings[[2, 3]]) + 0.5


def test_skip_gram_finds_like_items():
    found = pr.fit(SkipGram(dimensions=8, high_only=True), RATED[0]).similar_items(["i0", "i1", "i2"], 5)
    assert (found["item"].str[1:].astype(int) % 4 == found["similar"].str[1:].astype(int) % 4).all()


def test_titles_alone_reveal_tastes_through_word_vectors(tmp_path):
    words = ["red", "green", "blue", "brown"]
    (tmp_path / "v.txt").write_text(
        "".join(f"{w} {' '.join(map(str, x))}\n" for w, x in zip(words, np.eye(4), strict=True))
    )
    model = TextAutoencoder(width=16, ratings=False, genres=False, loss="squared", encoder=tmp_path / "v.txt")
    train, test = planted()
    assert pr.evaluate(pr.fit(model, train, optimizer="rmsprop"), test)["ndcg@10"] > 0.5


def test_what_is_missing_is_named(monkeypatch):
    bare = replace(RATED[0], titles=None, features=None)
    for model, cause in ((TextAutoencoder(genres=True), "--features"), (ConvMF(), "--text")):
        with pytest.raises(pr.InputError, match=cause):
            pr.fit(model, bare)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(pr.InputError, match=r'pip install ".\[bert\]"'):
        pr.fit(TextAutoencoder(), RATED[0], encoder="all-MiniLM-L6-v2")
