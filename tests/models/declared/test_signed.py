"""Variants with signed factors or a link, from the fit to the file."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.sparse as sp
import variants
from scipy.special import expit, softmax
from support import all_scores, example

import probrec as pr
from probrec.models import BPR, MF, WMF, Bias
from probrec.testing import Contract, planted

LOGISTIC = variants.signed(variants.logistic, k=4)


class TestLogistic(Contract):
    model = staticmethod(LOGISTIC)

    def test_predictions_are_the_familys_mean_without_its_code(self):
        fit = self.loaded()
        scores = fit.posterior["a"].mean[0] @ fit.posterior["b"].mean[0].T
        assert scores.min() < -1
        np.testing.assert_allclose(all_scores(fit), expit(scores - 2), atol=1e-4)
        pairs = fit.predict([("u1", "i1"), ("u1", "i2")], interval=0.9)
        assert (pairs["lower"] > 0).all()
        assert ((pairs["lower"] < pairs["prediction"]) & (pairs["prediction"] < pairs["upper"])).all()
        assert (pairs["upper"] < 1).all()

    def test_copies_and_chances_are_like_the_data(self):
        density = self.fitted().check(draws=3).loc["density"]
        assert density["mean"] == pytest.approx(density["observed"], rel=0.3)
        totals = self.fitted().calibration(self.parts()[1]).totals.loc["all"]
        assert totals["predicted"] == pytest.approx(totals["observed"], rel=0.3)

    def test_new_users_ask_for_the_code(self):
        with pytest.raises(pr.InputError, match=r"New users need this model's own code again"):
            self.loaded().recommend(history=["i1"])


CONTRACTS = {
    "wmf": (WMF(4), {"method": "svi"}),
    "wmf with dropout": (WMF(4), {"dropout": 0.2}),
    "wmf with priors": (WMF(4).with_priors(item_factors=dist.Laplace(0.0, 0.3)), {}),
    "mf": (MF(4), {"method": "svi"}),
    "mf with priors": (MF(4, bayesian=False, regularization=1).with_priors(user_bias=dist.Normal(0, 1)), {}),
    "bpr": (BPR(4), {"method": "svi"}),
    "bpr with dropout": (BPR(4), {"dropout": 0.2}),
    "ordinal": (example("ordinal_ratings").ordinal_ratings, {}),
    "biases": (example("additive_biases").with_biases, {"chains": 2}),
    "softmax": (variants.signed(pr.SoftmaxFactorization, k=4), {"batch_size": 60}),
    "autoencoder": (
        example("mult_vae").mult_vae,
        {"guide": example("mult_vae").encoder, "steps": 40, "chains": 1},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTRACTS)
def test_the_contract(name, tmp_path):
    class Suite(Contract):
        model, options = CONTRACTS[name]

    Suite.check()
    assert {"new users", "quick updates", "intervals"} <= set(Suite.fitted().abilities)
    pr.report(Suite.fitted(), tmp_path / "report.html", Suite.parts()[1])
    assert {"posterior", "prior", "observed_data"} <= set(Suite.fitted().to_arviz(draws=20).children)


@pytest.mark.slow
def test_a_softmax_predicts_each_users_total():
    train, _ = planted()
    fit = pr.fit(variants.signed(pr.SoftmaxFactorization), train, steps=40)
    scores = fit.scorer.scores(np.arange(train.n_users))
    totals = train.matrix.sum(axis=1)
    np.testing.assert_allclose(all_scores(fit), totals[:, None] * softmax(scores, axis=1), rtol=1e-3)
    np.testing.assert_array_equal(next(fit.simulate()).sum(axis=1), totals)


@pytest.mark.slow
def test_copies_of_ratings_have_the_rated_pairs_alone():
    train, _ = planted(ratings=True)
    fit = pr.fit(example("ordinal_ratings").ordinal_ratings, train)
    copy = next(fit.simulate())
    np.testing.assert_array_equal(copy.indices, train.matrix.indices)
    assert set(copy.data) == set(train.values)
    assert fit.check().loc["mean rating", "mean"] == pytest.approx(train.values.mean(), abs=0.1)
    tree = fit.to_arviz(draws=10)
    assert tree.log_likelihood["counts"].dims == ("chain", "draw", "pair")
    first = tree.observed_data["counts"][0]
    rows = train.to_frame().set_index(["user", "item"])["value"]
    assert first == rows[first["pair_user"].item(), first["pair_item"].item()]


def test_what_cannot_be_fitted_rightly_is_refused(small, rated):
    def of(family, observed_only=False):
        return variants.signed(partial(pr.Factorization, family=family, observed_only=observed_only))

    for model, data, cause in [
        (variants.signed(pr.PoissonFactorization), small, "can be negative"),
        (variants.signed(pr.PoissonFactorization, link=jnp.tanh), small, "can be negative"),
        (of(lambda s: dist.LogNormal(s, 1.0)), small, "cannot give the value 0.*observed_only"),
        (of(lambda s: dist.Bernoulli(logits=s), True), rated, "cannot give the value 0.5"),
        (of(lambda s: dist.Normal(s, 1.0), True), small.binary(), "every value is 1"),
    ]:
        with pytest.raises(pr.InputError, match=cause):
            pr.fit(model, data)


@pytest.mark.slow
def test_a_mean_that_falls_with_the_score_is_refused(small):
    model = variants.signed(partial(pr.Factorization, family=lambda s: dist.Bernoulli(logits=-s)))
    with pytest.raises(pr.InputError, match="does not rise with the score"):
        pr.fit(model, small, steps=2)


@pytest.mark.slow
def test_factors_that_shrink_to_nothing_are_noted(rated):
    model = variants.signed(partial(pr.GaussianFactorization, precision=0.01), scale=0.1)
    with pytest.warns(UserWarning, match="have all become alike"):
        assert "fewer factors" in repr(pr.fit(model, rated))


def nuts_cases():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(14, 1)) @ rng.normal(size=(1, 40)) + 2 * rng.normal(size=40)
    ratings = sp.coo_array(np.round(scores + rng.normal(size=scores.shape)).clip(-2, 2) + 3)
    counts = sp.coo_array(rng.poisson(np.exp(scores.clip(max=2))))
    stars, uses = (
        pr.Interactions.from_sparse(x, feedback=y) for x, y in ((ratings, "ratings"), (counts, "counts"))
    )
    cuts = jnp.linspace(-2, 2, 4)
    ordinal = partial(pr.Factorization, family=lambda s: dist.OrderedLogistic(s, cuts), observed_only=True)
    return {
        "gaussian": (partial(pr.GaussianFactorization, precision=1.0), stars),
        "confidence": (partial(pr.GaussianFactorization, precision=4.0, confidence=1.0), uses),
        "ordinal": (ordinal, stars),
        "logistic": (variants.logistic, uses),
        "softmax": (pr.SoftmaxFactorization, uses),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", nuts_cases())
def test_predictions_agree_with_nuts(name):
    likelihood, data = nuts_cases()[name]
    model = variants.signed(likelihood, k=1)
    sampled = all_scores(pr.fit(model, data, method="nuts", chains=1))
    fitted = all_scores(pr.fit(model, data, steps=400))
    assert np.abs(fitted - sampled).mean() < 0.15 * sampled.std()


@pytest.mark.slow
def test_a_centred_horseshoe_on_signed_factors_stays_finite():
    def model(data):
        with numpyro.plate("item", data.n_items):
            scales = numpyro.sample("scales", dist.HalfCauchy(1.0).expand([4]).to_event(1))
            beta = numpyro.sample("beta", dist.Normal(0.0, scales).to_event(1))
        with numpyro.plate("user", data.n_users):
            theta = numpyro.sample("theta", dist.Normal(0.0, 1.0).expand([4]).to_event(1))
            numpyro.sample("y", variants.logistic(theta, beta), obs=data.counts)

    train, test = planted()
    fit = pr.fit(model, train, steps=1500)
    assert (
        pr.evaluate(fit, test)["ndcg@10"]
        > 2 * pr.evaluate(pr.fit(pr.models.Popular(), train), test)["ndcg@10"]
    )


@pytest.mark.slow
def test_the_bias_model_by_svi_has_the_mode_as_its_mean(rated):
    by_svi = pr.fit(Bias(), rated, method="svi", steps=60)
    np.testing.assert_allclose(all_scores(by_svi), all_scores(pr.fit(Bias(), rated, steps=60)), atol=2e-3)


@pytest.mark.parametrize("name", ["ml-100k", "ml-1m"])
def test_wmf_by_svi_ranks_as_well_as_its_own_engine(public, name):
    train, test = pr.split(public(name).binary(), seed=1)
    own, by_svi = (pr.fit(WMF(), train, method=method) for method in ("als", "svi"))
    own, by_svi = (pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for fit in (own, by_svi))
    assert by_svi > 0.98 * own
