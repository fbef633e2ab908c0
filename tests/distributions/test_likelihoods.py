"""The likelihoods beside the Poisson, against dense references."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.sparse as sp
from scipy import stats

import probrec as pr
from probrec.inference.svi.elbo import Objective
from probrec.sparse import sums

CASES = {
    "bernoulli": (
        lambda t, b, x: pr.BernoulliPoissonFactorization(t, b),
        lambda counts, rates, x: stats.bernoulli.logpmf(counts > 0, -np.expm1(-rates)),
    ),
    "negative binomial": (
        pr.NegativeBinomialFactorization,
        lambda counts, rates, x: stats.nbinom.logpmf(counts, x, x / (x + rates)),
    ),
    "custom": (
        lambda t, b, x: pr.Factorization(t, b, lambda rate: dist.ZeroInflatedPoisson(x, rate)),
        lambda counts, rates, x: np.log(x * (counts == 0) + (1 - x) * stats.poisson.pmf(counts, rates)),
    ),
}


def factors(shape):
    rng = np.random.default_rng(0)
    return [rng.gamma(2, 0.3, (size, 3)) for size in shape]


@pytest.mark.parametrize("case", CASES)
def test_density_and_gradients_equal_the_dense_ones(small, case, monkeypatch):
    monkeypatch.setattr(sums, "_PAIRS_A_BLOCK", 300)
    make, reference = CASES[case]
    point, weights = [*factors((30, 40)), np.array(0.4)], np.linspace(0, 2, 30, dtype=np.float32)

    def dense(theta, beta, x):
        return reference(small.matrix.toarray(), theta @ beta.T, x).sum(1)

    by_user, pull_back = jax.vjp(jax.jit(lambda *x: make(*x).log_prob(small.counts)), *point)
    np.testing.assert_allclose(by_user, dense(*point), rtol=1e-4)
    for at, slopes in enumerate(pull_back(weights)):
        nudge = 1e-6 * np.random.default_rng(at).normal(size=slopes.shape)
        moved = dense(*(x + nudge if n == at else x for n, x in enumerate(point)))
        assert np.sum(np.asarray(slopes) * nudge) == pytest.approx(
            weights @ (moved - dense(*point)), rel=2e-3
        )


@pytest.mark.parametrize("case", CASES)
def test_draws_follow_the_density(case):
    (make, reference), (theta, beta) = CASES[case], factors((3, 4))
    draws = make(theta, beta, 0.4).sample(jax.random.key(0), (3000,)).unstack()
    dense = np.stack([draw.to_scipy().toarray() for draw in draws])
    for count in (0, 1):
        chance = np.exp(reference(np.full((3, 4), count), theta @ beta.T, 0.4))
        np.testing.assert_allclose((dense == count).mean(0), chance, atol=0.035)


@pytest.mark.parametrize("case", ["bernoulli", "negative binomial"])
def test_the_bound_lies_just_under_the_expectation(small, case):
    (make, reference), means, shape = CASES[case], factors((30, 40)), 200.0
    rng = np.random.default_rng(0)
    theta, beta = (rng.gamma(shape, x / shape, (4000, *x.shape)) for x in means)
    draws = reference(small.matrix.toarray(), theta @ beta.swapaxes(1, 2), 0.4).sum((1, 2))
    geometric = [x * np.exp(stats.loggamma(shape).mean()) / shape for x in means]
    bound = make(*means, 0.4).bound(small.counts, *jax.device_put((geometric, means))).sum()
    assert draws.mean() - small.total / shape < bound < draws.mean()


@pytest.mark.parametrize("case", CASES)
def test_dropout_leaves_the_density_right_on_average(small, case):
    likelihood = CASES[case][0](*factors((30, 40)), 0.4)
    thinned = jax.jit(
        jax.vmap(lambda mask_seed: likelihood.log_prob(small.counts.thinned(0.3, mask_seed)).sum())
    )
    values = np.asarray(thinned(jnp.arange(500)), float)
    assert values.std() > 1
    assert values.mean() == pytest.approx(
        float(likelihood.log_prob(small.counts).sum()), abs=4 * stats.sem(values)
    )


def test_a_site_inside_a_custom_family_is_not_taken_for_conjugate(small):
    def model():
        shape = numpyro.sample("shape", dist.Gamma(2.0, 1.0))
        likelihood = pr.Factorization(*factors((30, 40)), lambda rate: dist.NegativeBinomial2(rate, shape))
        numpyro.sample("counts", likelihood, obs=small.counts)

    def look():
        assert Objective(jax.random.key(0), {}, model, guide).conjugate_sites() == []

    guide = pr.AutoConjugate(model)
    jax.eval_shape(look)


def test_overdispersion_is_recovered_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    theta, beta = factors((200, 100))
    rates = theta @ beta.T
    data = pr.Interactions.from_sparse(sp.csr_array(rng.poisson(rates * rng.gamma(0.5, 2, rates.shape))))
    model = pr.models.HPF(3, user_shape=2.0, item_shape=2.0, likelihood="negative-binomial")
    pr.fit(model, data, chains=1, steps=100).save(tmp_path / "model")
    fit = pr.load(tmp_path / "model")
    assert fit.posterior["concentration"].mean.item() == pytest.approx(0.5, rel=0.1)
    density = fit.check(draws=2).loc["density"]
    assert density["mean"] == pytest.approx(density["observed"], rel=0.04)


def test_too_many_pairs_are_refused():
    with pytest.raises(pr.InputError, match="visits every pair"):
        sums.dense_sums(jnp.log1p, jnp.ones((200_000, 1)), jnp.ones((200_000, 1)))
