from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import variants
from numpyro.infer.util import log_density

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.engine import ConjugateSVI
from probrec.inference.svi.minibatches import default_minibatches


def first_users(data, n):
    return pr.Interactions.from_sparse(data.matrix[:n])


@pytest.mark.parametrize(("n_users", "batch_size"), [(6, 2), (7, 3)], ids=["full batches", "short batches"])
def test_scaled_log_joints_average_to_the_full_one(small, n_users, batch_size):
    data = first_users(small, n_users)
    model = pr.models.HPF(2).resolve(data)
    analysis = ModelAnalysis(model, data)
    minibatches = default_minibatches(analysis, batch_size)
    rng = np.random.default_rng(0)
    values = {name: rng.gamma(2, 1, site.shape) for name, site in analysis.sites.items()}

    def batch_log_joint(values, batch):
        own_rows = {name: values[name][batch.data.user_rows] for name in ("user_factors", "user_rate")}
        return log_density(minibatches.scaled(model, batch.weights), (batch.data,), {}, values | own_rows)[0]

    @jax.jit
    def log_joints(values):
        by_batch = jax.lax.map(partial(batch_log_joint, values), minibatches.batches)
        return by_batch, log_density(model, (data,), {}, values)[0]

    by_batch, full = jax.device_get(log_joints(values))
    assert len(by_batch) == 3
    assert by_batch.mean() == pytest.approx(full, rel=1e-5)


def test_rows_outside_a_batch_stay_put_with_their_moments(small):
    analysis = ModelAnalysis(partial(variants.lognormal, k=2), first_users(small, 7))
    engine = ConjugateSVI(analysis, FitOptions(batch_size=3))
    all_batches = jax.device_get(engine.steps.minibatches.batches)

    def keep_only_batch(number):
        engine.steps.minibatches.batches = jax.tree.map(lambda stacked: stacked[[number]], all_batches)

    keep_only_batch(0)
    before = engine.init(np.random.default_rng(0))
    for number in range(3):  # every row gains momentum
        keep_only_batch(number)
        before, _ = engine.advance(before, 1)
    after, _ = engine.advance(before, 1)

    last_rows = all_batches.data.user_rows[-1][all_batches.weights[-1] > 0]
    assert len(last_rows) == 2
    arrays = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
    changed_rows = [
        np.flatnonzero(np.not_equal(old, new).any(1)) for old, new in arrays if old.shape == (7, 2)
    ]
    assert len(changed_rows) == 6  # two parameters, each with Adam's two moments
    for rows in changed_rows:
        np.testing.assert_array_equal(rows, np.sort(last_rows))


def test_minibatches_reach_the_full_fit(shop):
    train, _ = shop
    full = pr.fit(pr.models.HPF(8), train, chains=1, steps=80)
    batched = pr.fit(pr.models.HPF(8), train, chains=1, steps=80, batch_size=64)
    assert batched.training.method == "svi"
    assert batched.elbo[0][-1] == pytest.approx(full.elbo[0][-1], rel=0.005)
    assert batched.scorer.item_profiles().sum() == pytest.approx(train.total, rel=0.03)


def test_user_features_follow_the_batch(small):
    user_rates = np.linspace(1e3, 1e5, 30, dtype=np.float32)[:, None]

    def with_rates(rates, data):
        variants.two_sites(dist.Gamma(1e4, rates), dist.Gamma(1.0, 1.0))(data, k=2)

    def indexed(data):
        with_rates(jnp.asarray(user_rates)[data.user_rows], data)

    fit = pr.fit(indexed, small, chains=1, steps=3, batch_size=8)
    np.testing.assert_allclose(fit.posterior["a"].mean[0] * user_rates, 1e4, rtol=0.05)
    with pytest.raises(pr.InputError, match=r"data\.user_rows"):
        pr.fit(partial(with_rates, user_rates), small, batch_size=8)


def test_users_outside_their_plate_are_refused(small):
    def model(data):
        theta = numpyro.sample("theta", dist.Gamma(1.0, 1.0).expand([data.n_users, 2]).to_event())
        beta = numpyro.sample("beta", dist.Gamma(1.0, 1.0).expand([data.n_items, 2]).to_event())
        numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)

    with pytest.raises(pr.InputError, match="'theta' must be in the user plate"):
        pr.fit(model, small, batch_size=8)
