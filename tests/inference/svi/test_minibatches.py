from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import variants
from numpyro.infer.util import log_density

import probrec as pr
from probrec.inference.svi.engine import ConjugateSVI
from probrec.sparse.batches import Batches


def first_users(data, n):
    return pr.Interactions.from_sparse(data.matrix[:n])


@pytest.mark.parametrize("n_users", [6, 7])
def test_scaled_log_joints_average_to_the_full_one(small, n_users):
    data = first_users(small, n_users)
    model = pr.models.HPF(2).resolve(data)
    engine = ConjugateSVI(model, data, batch_size=n_users // 2 - (n_users == 6))
    batches, rng = engine.minibatches, np.random.default_rng(0)
    values = {name: rng.gamma(2, 1, site.shape) for name, site in engine.analysis.guide.sites.items()}

    def joint(batch):
        own = {
            name: jax.numpy.asarray(x)[batch.data.user_rows] for name, x in values.items() if "user" in name
        }
        return log_density(batches.scaled(model, batch.weights), (batch.data,), {}, values | own)[0]

    joints = jax.lax.map(joint, batches.batches)  # one shape for all, the short last batch too
    assert len(joints) == 3
    assert float(joints.mean()) == pytest.approx(float(log_density(model, (data,), {}, values)[0]), rel=1e-5)


def test_rows_outside_a_batch_stay_put_with_their_moments(small):
    engine = ConjugateSVI(partial(variants.lognormal, k=2), first_users(small, 7), batch_size=3)
    engine._scale = 1.0
    before = engine.advance(engine.init(np.random.default_rng(0)), 1)[0]
    last = Batches(*jax.tree.map(lambda x: x[2:], engine.minibatches.batches))
    inside = np.isin(np.arange(7), last.data.user_rows[last.weights > 0])
    after, _ = engine._advance(before, 1, engine.analysis.data, last)
    changes = [
        (a != b).any(1)
        for a, b in zip(*map(jax.tree.leaves, (before, after)), strict=True)
        if a.shape == (7, 2)
    ]
    assert (len(changes), inside.sum()) == (6, 2)  # two parameters, each with Adam's two moments
    np.testing.assert_array_equal(changes, [inside] * 6)


def test_minibatches_reach_the_full_fit(shop):
    full, batched = (pr.fit(pr.models.HPF(8), shop[0], chains=1, steps=80, batch_size=n) for n in (None, 64))
    assert batched.training.method == "svi"
    assert batched.elbo[0][-1] == pytest.approx(full.elbo[0][-1], rel=0.005)
    assert batched.scorer.item_profiles().sum() == pytest.approx(shop[0].total, rel=0.03)


def test_user_features_follow_the_batch(small):
    rates = jax.numpy.linspace(1e3, 1e5, 30)[:, None]

    def model(data, rows=lambda data: data.user_rows):
        variants.two_sites(dist.Gamma(1e4, rates[rows(data)]), dist.Gamma(1.0, 1.0))(data, k=2)

    fit = pr.fit(model, small, chains=1, steps=3, batch_size=8)
    np.testing.assert_allclose(fit.posterior["a"].mean[0] * rates, 1e4, rtol=0.05)
    with pytest.raises(pr.InputError, match=r"data\.user_rows"):
        pr.fit(partial(model, rows=lambda data: slice(None)), small, batch_size=8)


def test_users_outside_their_plate_are_refused(small):
    def model(data):
        theta, beta = (
            numpyro.sample(name, dist.Gamma(1.0, 1.0).expand([rows, 2]).to_event())
            for name, rows in (("theta", data.n_users), ("beta", data.n_items))
        )
        numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)

    with pytest.raises(pr.InputError, match="'theta' must be in the user plate"):
        pr.fit(model, small, batch_size=8)
