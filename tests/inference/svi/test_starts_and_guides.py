"""Where SVI starts, and guides of the user's own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import variants
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from support import all_scores, example

import probrec as pr
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.factor_start import FactorStart
from probrec.testing import planted, planted_groups

GAMMAS = partial(variants.two_sites(dist.Gamma(0.3, 1.0), dist.Gamma(0.3, 1.0)), k=4)


def ndcg(fit):
    return pr.evaluate(fit, planted()[1], metrics="ndcg")["ndcg@10"]


def test_sites_behind_a_concatenation_start_as_plain_factors_do():
    train, _ = planted()
    plain = FactorStart(ModelAnalysis(partial(GAMMAS, k=20), train))(np.random.default_rng(0))
    biased = FactorStart(ModelAnalysis(example("additive_biases").with_biases, train))(
        np.random.default_rng(0)
    )
    np.testing.assert_allclose(np.log(biased.sites["theta"].mean), np.log(plain.sites["a"].mean), atol=0.05)
    assert biased.sites["item_bias"].mean.sum() * train.n_users == pytest.approx(train.total / 22, rel=0.2)
    assert biased.notes == ()


@pytest.mark.slow
def test_a_start_that_fails_is_noted():
    model = variants.signed(pr.PoissonFactorization, link=lambda x: 1 + 1e-2 * jax.nn.sigmoid(x))
    with pytest.warns(UserWarning, match="could not be started well"):
        fit = pr.fit(model, planted()[0], chains=1, steps=1)
    assert "try init=" in repr(fit)


def test_init_decides_which_factor_is_which():
    train, _ = planted()
    by_group = pd.DataFrame(0.01 + np.eye(4)[np.arange(60) % 4], train.items.ids).iloc[::-1]
    fit = pr.fit(GAMMAS, train, chains=1, init={"b": by_group})
    assert (fit.posterior["a"].mean[0, :-1].argmax(1) == np.arange(119) % 4).all()
    for init, cause in [({"c": 1}, "Unknown site 'c'"), ({"b": np.ones(3)}, "shape"), ({"b": -1}, "support")]:
        with pytest.raises(pr.InputError, match=cause):
            pr.fit(GAMMAS, train, init=init)


@pytest.mark.slow
def test_an_autoguide_takes_minibatches_and_serves_new_users():
    fit = pr.fit(GAMMAS, planted()[0], chains=1, guide=AutoNormal, batch_size=50)
    assert ndcg(fit) > 0.9 * ndcg(pr.fit(GAMMAS, planted()[0], chains=1))
    assert planted_groups(fit.recommend(history=["i1", "i5", "i9"], n=3)["item"]) == {1}


@pytest.mark.slow
def test_an_encoder_takes_minibatches_and_its_weights_are_saved(tmp_path):
    vae = example("mult_vae")
    train, _ = planted()
    pr.fit(vae.mult_vae, train, guide=vae.encoder, batch_size=40, steps=15, chains=1).save(tmp_path / "model")
    with pytest.raises(pr.InputError, match="New users need the guide again"):
        pr.load(tmp_path / "model", model=vae.mult_vae).recommend(history=["i1"])

    fit = pr.load(tmp_path / "model", model=vae.mult_vae, guide=vae.encoder)
    as_new = fit.recommend(history=train.to_frame().query("user == 'u1'")["item"].tolist(), n=60)
    as_known = fit.recommend("u1", n=60).set_index("item")["score"][as_new["item"]]
    assert np.corrcoef(as_new["score"], as_known)[0, 1] > 0.99
    assert planted_groups(as_new["item"][:3]) == {1}


@pytest.mark.slow
def test_a_fit_from_numpyros_own_loop(small, tmp_path):
    model = variants.signed(variants.logistic)
    guide = AutoNormal(model)
    svi = SVI(model, guide, numpyro.optim.Adam(0.1), Trace_ELBO())
    params = svi.run(jax.random.key(0), 20, small, progress_bar=False).params
    pr.Fit.from_svi(model, guide, params, small).save(tmp_path / "model")
    expected = jax.nn.sigmoid(
        jnp.matmul(params["a_auto_loc"], params["b_auto_loc"].T, precision="highest") - 2
    )
    np.testing.assert_allclose(all_scores(pr.load(tmp_path / "model")), expected, atol=1e-4)
    with pytest.raises(pr.InputError, match="The params lack 'a_auto_loc'"):
        pr.Fit.from_svi(model, guide, {}, small)
