"""The likelihoods, against dense references. tests/sparse/test_kernel.py checks the Poisson's density."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.sparse as sp
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy import stats

import probrec as pr
from probrec.inference.svi.elbo import Objective
from probrec.sparse import sums
from probrec.sparse.counts import SparseCounts

EXTRA = 0.4  # The concentration or the gate, where a likelihood has one.


class Case(NamedTuple):
    likelihood: Callable  # From theta, beta and the extra argument.
    log_pmf: Callable  # From dense counts, dense rates and the extra argument.


def zero_inflated(theta, beta, gate):
    return pr.Factorization(theta, beta, lambda rate: dist.ZeroInflatedPoisson(gate, rate))


def zero_inflated_log_pmf(counts, rates, gate):
    return np.log(gate * (counts == 0) + (1 - gate) * stats.poisson.pmf(counts, rates))


def negative_binomial_log_pmf(counts, rates, concentration):
    return stats.nbinom.logpmf(counts, concentration, concentration / (concentration + rates))


CASES = {
    "bernoulli": Case(
        lambda theta, beta, _: pr.BernoulliPoissonFactorization(theta, beta, capacity=64),
        lambda counts, rates, _: stats.bernoulli.logpmf(counts > 0, -np.expm1(-rates)),
    ),
    "negative binomial": Case(pr.NegativeBinomialFactorization, negative_binomial_log_pmf),
    "custom": Case(zero_inflated, zero_inflated_log_pmf),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def gamma_factors(n_users, n_items):
    rng = np.random.default_rng(0)
    theta = rng.gamma(2, 0.3, (n_users, 3))
    beta = rng.gamma(2, 0.3, (n_items, 3))
    return theta, beta


def dense_draws(batch):
    """Draws × users × items, far sooner than one `to_scipy` for each draw."""
    tiles = jax.device_get(batch.by_user)
    n_draws = len(tiles.rows)
    draws = np.arange(n_draws)[:, None, None, None]
    dense = np.zeros((n_draws, *batch.shape))
    np.add.at(dense, (draws, tiles.rows[..., None], tiles.columns), tiles.values)
    return dense


def test_density_and_gradients_equal_the_dense_ones(small, case, monkeypatch):
    monkeypatch.setattr(sums, "_PAIRS_PER_BLOCK", 300)
    point = [*gamma_factors(30, 40), np.array(EXTRA)]
    weights = np.linspace(0, 2, 30, dtype=np.float32)

    def dense_density(theta, beta, extra):
        return case.log_pmf(small.matrix.toarray(), theta @ beta.T, extra).sum(1)

    def density(theta, beta, extra):
        return case.likelihood(theta, beta, extra).log_prob(small.counts)

    @jax.jit
    def density_and_gradients(*point):
        by_user, pull_back = jax.vjp(density, *point)
        return by_user, pull_back(weights)

    by_user, gradients = density_and_gradients(*point)
    np.testing.assert_allclose(by_user, dense_density(*point), rtol=1e-4)
    for position, gradient in enumerate(gradients):
        nudge = 1e-6 * np.random.default_rng(position).normal(size=gradient.shape)
        moved = point.copy()
        moved[position] = point[position] + nudge
        change = weights @ (dense_density(*moved) - dense_density(*point))
        assert np.sum(np.asarray(gradient) * nudge) == pytest.approx(change, rel=2e-3)


def test_draws_follow_the_density(case):
    theta, beta = gamma_factors(3, 4)
    likelihood = case.likelihood(theta, beta, EXTRA)
    draws = dense_draws(likelihood.sample(jax.random.key(0), (3000,)))
    for count in (0, 1):
        chance = np.exp(case.log_pmf(np.full((3, 4), count), theta @ beta.T, EXTRA))
        np.testing.assert_allclose((draws == count).mean(0), chance, atol=0.035)


@pytest.mark.parametrize("case", ["bernoulli", "negative binomial"], indirect=True)
def test_the_bound_lies_just_under_the_expectation(small, case):
    """Each factor is Gamma with this shape, so its geometric mean is a fixed share of its mean."""
    shape = 200.0
    means = gamma_factors(30, 40)
    rng = np.random.default_rng(0)
    theta = rng.gamma(shape, means[0] / shape, (4000, 30, 3))
    beta = rng.gamma(shape, means[1] / shape, (4000, 40, 3))
    rates = theta @ beta.swapaxes(1, 2)
    expectation = case.log_pmf(small.matrix.toarray(), rates, EXTRA).sum((1, 2)).mean()

    geometric = [mean * np.exp(stats.loggamma(shape).mean()) / shape for mean in means]
    likelihood = case.likelihood(*means, EXTRA)
    bound = jax.jit(likelihood.bound)(small.counts, geometric, means).sum()
    assert expectation - small.total / shape < bound < expectation


def test_dropout_leaves_the_density_right_on_average(small, case):
    theta, beta = gamma_factors(30, 40)
    likelihood = case.likelihood(theta, beta, EXTRA)

    def thinned_density(mask_seed):
        return likelihood.log_prob(small.counts.with_dropout(0.3, mask_seed)).sum()

    densities = np.asarray(jax.jit(jax.vmap(thinned_density))(np.arange(500)), float)
    whole = case.log_pmf(small.matrix.toarray(), theta @ beta.T, EXTRA).sum()
    assert densities.std() > 1
    assert densities.mean() == pytest.approx(whole, abs=4 * stats.sem(densities))


def test_a_site_inside_a_custom_family_is_not_taken_for_conjugate(small):
    theta, beta = gamma_factors(30, 40)

    def model():
        shape = numpyro.sample("shape", dist.Gamma(2.0, 1.0))
        likelihood = pr.Factorization(theta, beta, lambda rate: dist.NegativeBinomial2(rate, shape))
        numpyro.sample("counts", likelihood, obs=small.counts)

    guide = pr.AutoConjugate(model)

    def check():
        assert Objective(jax.random.key(0), {}, model, guide).conjugate_sites() == []

    jax.eval_shape(check)


@pytest.mark.slow
def test_overdispersion_is_recovered_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    theta, beta = gamma_factors(200, 100)
    rates = theta @ beta.T
    counts = rng.poisson(rates * rng.gamma(0.5, 2, rates.shape))
    data = pr.Interactions.from_sparse(sp.csr_array(counts))
    model = pr.models.HPF(3, user_shape=2.0, item_shape=2.0, likelihood="negative-binomial")
    pr.fit(model, data, chains=1, steps=100).save(tmp_path / "model")
    fit = pr.load(tmp_path / "model")
    assert fit.posterior["concentration"].mean.item() == pytest.approx(0.5, rel=0.1)
    density = fit.check(draws=2).loc["density"]
    assert density["mean"] == pytest.approx(density["observed"], rel=0.04)


def test_a_huge_matrix_is_never_built():
    size = 100_000
    matrix = sp.random_array((size, size), density=1e-7, rng=0, data_sampler=lambda size: np.ones(size))
    factors = np.full((size, 2), 2e-4, np.float32)
    poisson = pr.PoissonFactorization(factors, factors)
    by_user = pr.jit(pr.PoissonFactorization.log_prob)(poisson, SparseCounts.from_scipy(matrix))
    assert np.asarray(by_user, float).sum() == pytest.approx(1000 * np.log(8e-8) - 800, rel=1e-4)
    assert poisson.sample(jax.random.key(0)).to_scipy().sum() == pytest.approx(800, abs=120)


def test_draws_are_independent_poissons():
    theta, beta = gamma_factors(4, 5)
    theta[2] = 0
    beta[0] = 0
    rates = theta @ beta.T
    poisson = pr.PoissonFactorization(theta, beta, capacity=128)
    batch = poisson.sample(jax.random.key(0), (4000,))
    draws = dense_draws(batch)
    assert not draws[:, rates == 0].any()
    for count in range(4):
        np.testing.assert_allclose((draws == count).mean(0), stats.poisson.pmf(count, rates), atol=0.03)
    correlations = np.corrcoef(draws[:, rates > 0].T)
    np.testing.assert_allclose(correlations, np.eye(len(correlations)), atol=0.06)

    first = batch.unstack()[0]
    np.testing.assert_array_equal(first.to_scipy().toarray(), draws[0])
    by_user = jax.jit(poisson.log_prob)(first)
    np.testing.assert_allclose(by_user, stats.poisson.logpmf(draws[0], rates).sum(1), rtol=1e-5)


def test_a_draw_that_overflows_is_not_silently_cut():
    poisson = pr.PoissonFactorization(np.ones((4, 2)), np.full((5, 2), 9.0), capacity=16)
    draw = jax.jit(poisson.sample)(jax.random.key(0))
    with pytest.raises(pr.InputError, match="capacity"):
        draw.to_scipy()


@pytest.mark.slow
def test_hpf_runs_under_numpyros_own_tools(small):
    model = pr.models.HPF(factors=2, hierarchical=False)
    prior = Predictive(model, num_samples=3)(jax.random.key(0), small.without_counts())
    assert prior.keys() == {"user_factors", "item_factors", "counts"}
    draws = [draw.to_scipy() for draw in prior["counts"].unstack()]
    assert [draw.shape for draw in draws] == [(30, 40)] * 3
    assert (draws[0] != draws[1]).nnz > 0

    svi = SVI(model, AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
    losses = svi.run(jax.random.key(0), 200, small, progress_bar=False).losses
    assert losses[-20:].mean() < 0.7 * losses[0]


def test_a_misplaced_likelihood_is_right_or_refused(small):
    poisson = pr.PoissonFactorization(*gamma_factors(30, 40))

    def density_in_plates(sizes):
        def model():
            with numpyro.plate_stack("plate", sizes):
                numpyro.sample("counts", poisson, obs=small.counts)

        return jax.jit(lambda: log_density(model, (), {}, {})[0])()

    alone = jax.jit(lambda: poisson.log_prob(small.counts).sum())()
    assert density_in_plates([]) == density_in_plates([30]) == alone
    with pytest.raises(pr.InputError, match="user plate"):
        density_in_plates([40, 30])
    with pytest.raises(pr.InputError, match="to_event"):
        poisson.to_event(1)
    with pytest.raises(pr.InputError, match="matrix"):
        pr.PoissonFactorization(*gamma_factors(29, 40)).log_prob(small.counts)
