"""Models of the user's own, and built-in ones with other priors."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
import scipy.sparse as sp
import variants
from numpyro.infer.autoguide import AutoNormal

import probrec as pr
from probrec.models import HPF, PFEP
from probrec.serving.abilities import NEW_ITEMS, NEW_USERS

NAMES = ["conjugate", "lognormal", "weibull", "log_linked", "mixture", "neural"]


def ndcg(fit, test):
    return pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"]


def rates(fit):
    return fit.scorer.user_factors @ fit.scorer.item_factors.T


@pytest.mark.parametrize("name", NAMES)
def test_a_variant_ranks_saves_and_exports(shop, name, tmp_path):
    train, test = shop
    model = partial(getattr(variants, name), k=8)
    fit = pr.fit(model, train, chains=2)
    assert ndcg(fit, test) > 2 * ndcg(pr.fit(pr.models.Popular(), train), test)
    fit.save(tmp_path / "variant")
    tree = pr.load(tmp_path / "variant").to_arviz("c1", draws=1000)
    assert tree.posterior["user_total"].mean() == pytest.approx(rates(fit)[0].sum(), rel=0.15)
    assert max(size for dim, size in tree.posterior.sizes.items() if dim != "draw") == 20
    assert "prior" not in tree


@pytest.mark.slow
def test_prior_draws_of_a_function_that_holds_its_own_features(small, tmp_path):
    means = np.linspace(1, 40, 40, dtype=np.float32)[:, None]

    def model(data):
        scale = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
        variants.two_sites(dist.Gamma(9.0, 90.0), dist.Gamma(9.0, 9.0 / (scale * means)))(data, k=1)

    pr.fit(model, small, chains=1, steps=20).save(tmp_path / "variant")
    fit = pr.load(tmp_path / "variant", model=model)
    prior = fit.to_arviz([3], [0, 19]).prior["b"].mean(["chain", "draw", "factor"])
    np.testing.assert_allclose(prior, fit.posterior["scale"].mean * [1, 20], rtol=0.05)


@pytest.mark.slow
def test_a_log_normal_guide_ranks_as_well_as_ours(shop):
    ours = pr.fit(HPF(8), shop[0], chains=1)
    theirs = pr.fit(HPF(8), shop[0], chains=1, guide=AutoNormal)
    assert ndcg(theirs, shop[1]) > 0.95 * ndcg(ours, shop[1])
    assert rates(theirs).sum() == pytest.approx(rates(ours).sum(), rel=0.05)
    assert set(theirs.training.updates.values()) == {"gradient"}
    assert not NEW_USERS.held_by(theirs.result)


def test_a_guide_written_by_hand(small):
    def guide(data):
        for site, rows in (("a", data.n_users), ("b", data.n_items)):
            value = numpyro.param(f"{site}_value", np.ones((rows, 1)), constraint=dist.constraints.positive)
            numpyro.sample(site, dist.Delta(value, event_dim=1))

    flat = dist.Gamma(1.001, 1e-3)  # so the mode is the closed-form fit of independence
    fit = pr.fit(partial(variants.two_sites(flat, flat), k=1), small, guide=guide, chains=1, steps=400)
    counts = small.matrix.toarray()
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    assert np.abs(rates(fit) - expected).sum() < 0.05 * expected.sum()


@pytest.mark.parametrize("dropout", [0, 0.4])
def test_both_engines_find_the_same_fit(shop, dropout):
    cavi = pr.fit(HPF(8), shop[0], method="cavi", chains=1, steps=60, dropout=dropout)
    svi = pr.fit(HPF(8), shop[0], method="svi", chains=1, steps=60, dropout=dropout)
    assert NEW_USERS.held_by(svi.result)
    assert set(svi.training.updates.values()) == {"coordinate"}
    assert np.corrcoef(rates(cavi).ravel(), rates(svi).ravel())[0, 1] > 0.97
    assert rates(svi).sum() == pytest.approx(rates(cavi).sum(), rel=0.02)
    if not dropout:
        assert svi.elbo[0][-1] == pytest.approx(cavi.elbo[0][-1], rel=1e-3)
        assert np.diff(svi.elbo[0]).min() > -1e-5 * abs(svi.elbo[0][-1])


def test_changed_priors_reach_the_fit(small):
    model = HPF(3).with_priors(item_rate=dist.LogNormal(np.log(7), 0.01))
    model = model.with_priors(user_factors=lambda sites: dist.Exponential(sites["user_rate"][:, None]))
    fit = pr.fit(model, small, chains=1, steps=300, optimizer=optax.adam(0.1))
    assert fit.posterior["item_rate"].mean.mean() == pytest.approx(7, rel=0.03)
    empty_row = 4
    np.testing.assert_allclose(fit.posterior["user_factors"].concentration[0, empty_row], 1, rtol=1e-5)
    assert not NEW_USERS.held_by(fit.result)  # its updates were derived for the old priors
    assert "gradient steps for item_rate" in repr(fit)


def test_only_a_variant_of_a_text_model_adds_items():
    prior = dist.LogNormal(0, 1)
    assert not NEW_ITEMS.held_by(HPF().with_priors(user_rate=prior))
    assert NEW_ITEMS.held_by(PFEP().with_priors(user_rate=prior).with_priors(item_rate=prior))


def test_mistakes_are_named(small):
    def unobserved(data):
        numpyro.sample("x", dist.Gamma(1.0, 1.0))

    with pytest.raises(pr.InputError, match="Did you mean 'item_rate'"):
        HPF().with_priors(item_rat=dist.LogNormal(0, 1))
    for model, options, cause in [
        (HPF(3).with_priors(item_rate=dist.LogNormal(0, 1)), {"method": "cavi"}, "Fit a variant by 'svi'"),
        (HPF(3).with_priors(item_rate=dist.LogNormal(np.zeros(7), 1)), {}, "does not fit item_rate"),
        (HPF(3).with_priors(item_rate=dist.Poisson(1.0)), {}, "'item_rate' has the support"),
        (unobserved, {}, "needs one PoissonFactorization"),
        (HPF(400), {"method": "nuts"}, "limited to 20,000"),
        (HPF(3, likelihood="bernoulli"), {"method": "cavi"}, "Fit a variant by 'svi'"),
        (HPF(3), {"method": "cavi", "batch_size": 5}, "takes no batch_size"),
        (HPF, {}, "Expected a model"),
    ]:
        with pytest.raises(pr.InputError, match=cause):
            pr.fit(model, small, **options)


@pytest.mark.slow
def test_mean_rates_agree_with_nuts():
    rng = np.random.default_rng(0)
    data = pr.Interactions.from_sparse(
        sp.csr_array(rng.poisson(rng.gamma(1, 1, (15, 2)) @ rng.gamma(1, 1, (2, 12))))
    )
    model = HPF(2, user_shape=1.0, item_shape=1.0)
    nuts = pr.fit(model, data, method="nuts", chains=2)
    for method in ("cavi", "svi"):
        fit = pr.fit(model, data, method=method, chains=2, steps=200)
        assert np.abs(rates(fit) - rates(nuts)).sum() < 0.06 * rates(nuts).sum()
    drawn = nuts.to_arviz(range(15), range(12), prior=False).posterior["pair_rate"]
    assert drawn.shape == (2, 300, 15, 12)
    np.testing.assert_allclose(drawn.mean(["chain", "draw"]), rates(nuts), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lognormal", "neural"])
def test_variants_match_hpf_on_real_data(public, name):
    train, test = pr.split(public("ml-100k").binary())
    ours = ndcg(pr.fit(getattr(variants, name), train, chains=2), test)
    built_in = ndcg(pr.fit(HPF(20), train, chains=2), test)
    assert ours >= 0.95 * built_in


def test_a_thousand_words_at_a_tiny_concentration_stay_finite():
    def model():
        topics = numpyro.sample("topics", dist.Dirichlet(np.full((3, 1000), 1e-3)).to_event(1))
        numpyro.factor("words", jax.numpy.log(topics.mean(0)[:5]).sum())

    params = {"topics_auto_concentration": np.full((3, 1000), 1e-3, np.float32)}
    loss = partial(pr.ClosedFormELBO().loss, jax.random.key(0), model=model, guide=pr.AutoConjugate(model))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(params)))
