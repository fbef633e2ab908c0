from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
import variants

import probrec as pr
from probrec.models import HPF

NAMES = ["conjugate", "lognormal", "weibull", "log_linked", "mixture", "neural"]


def ndcg(fit, test):
    return pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"]


def rates(fit):
    return fit.scorer.user_factors @ fit.scorer.item_factors.T


@pytest.mark.parametrize("name", NAMES)
def test_a_variant_ranks_saves_and_exports(shop, name, tmp_path):
    train, test = shop
    fit = pr.fit(partial(getattr(variants, name), k=8), train, chains=2)
    assert ndcg(fit, test) > 2 * ndcg(pr.fit(pr.models.Popular(), train), test)
    fit.save(tmp_path / "variant")
    loaded = pr.load(tmp_path / "variant")
    pd.testing.assert_frame_equal(loaded.recommend("c1", interval=0.9), fit.recommend("c1", interval=0.9))
    assert loaded.posterior.keys() == fit.posterior.keys()
    posterior = loaded.to_arviz("c1", draws=1000).posterior
    assert posterior["user_total"].mean() == pytest.approx(rates(fit)[0].sum(), rel=0.15)
    assert max(size for dim, size in posterior.sizes.items() if dim != "draw") == 20


@pytest.mark.parametrize("dropout", [0, 0.4])
def test_both_engines_find_the_same_fit(shop, dropout):
    cavi, svi = (
        pr.fit(HPF(8), shop[0], method=m, chains=1, steps=60, dropout=dropout) for m in ("cavi", "svi")
    )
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
    np.testing.assert_allclose(
        fit.posterior["user_factors"].concentration[0, 4], 1, rtol=1e-5
    )  # the empty row
    assert "gradient steps for item_rate" in repr(fit)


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
        (HPF, {}, "Expected a model"),
    ]:
        with pytest.raises(pr.InputError, match=cause):
            pr.fit(model, small, **options)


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
    drawn = nuts.to_arviz(range(15), range(12)).posterior["pair_rate"]
    assert drawn.shape == (2, 300, 15, 12)
    np.testing.assert_allclose(drawn.mean(["chain", "draw"]), rates(nuts), rtol=1e-3)


@pytest.mark.parametrize("name", ["conjugate", "lognormal", "neural"])
def test_variants_match_hpf_on_real_data(public, name):
    train, test = pr.split(public("ml-100k").binary())
    ours, built_in = (
        ndcg(pr.fit(model, train, chains=2), test) for model in (getattr(variants, name), HPF(20))
    )
    assert ours >= 0.95 * built_in
