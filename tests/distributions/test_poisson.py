import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
import scipy.sparse as sp
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy import special, stats

import probrec as pr
from probrec.sparse import tiles
from probrec.sparse.compiler import column_sums
from probrec.sparse.counts import SparseCounts, dropout_scale


def factors(shape, width, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.gamma(2, 0.3, (size, width)).astype(np.float32) for size in shape]


@pytest.mark.parametrize("width", [1, 3, 24, 70])
def test_density_and_gradients_equal_the_dense_ones(small, width, monkeypatch):
    monkeypatch.setitem(tiles._TILES_A_BLOCK, jax.default_backend(), 7)
    dense = small.matrix.toarray() * 0.5 ** (width == 3)
    counts = SparseCounts.from_scipy(sp.csr_array(dense))
    theta, beta = factors(dense.shape, width)
    weights = np.linspace(0, 2, len(theta), dtype=np.float32)

    by_user, pull_back = jax.vjp(lambda t, b: pr.PoissonFactorization(t, b).log_prob(counts), theta, beta)
    theta, beta = theta.astype(float), beta.astype(float)
    rates = theta @ beta.T
    expected = dense * np.log(rates) - rates - special.gammaln(dense + 1.0)
    np.testing.assert_allclose(by_user, expected.sum(1), rtol=1e-5)
    slopes = weights[:, None] * (dense / rates - 1)
    for got, want in zip(pull_back(weights), (slopes @ beta, slopes.T @ theta), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_a_huge_matrix_is_never_built():
    size = 100_000
    matrix = sp.random_array((size, size), density=1e-7, rng=0, data_sampler=lambda size: np.ones(size))
    theta = np.full((size, 2), 2e-4, np.float32)
    poisson = pr.PoissonFactorization(theta, theta)
    score = pr.jit(lambda d, counts: d.log_prob(counts))(poisson, SparseCounts.from_scipy(matrix))
    assert np.asarray(score, float).sum() == pytest.approx(1000 * np.log(8e-8) - 800, rel=1e-4)
    assert poisson.sample(jax.random.key(0)).to_scipy().sum() == pytest.approx(800, abs=120)


def test_draws_are_independent_poissons():
    theta, beta = factors((4, 5), 3)
    theta[2], beta[0] = 0, 0
    rates = theta @ beta.T
    poisson = pr.PoissonFactorization(theta, beta, capacity=128)
    batch = poisson.sample(jax.random.key(0), (4000,)).unstack()
    draws = np.stack([draw.to_scipy().toarray() for draw in batch])
    assert not draws[:, rates == 0].any()
    for count in range(4):
        np.testing.assert_allclose((draws == count).mean(0), stats.poisson.pmf(count, rates), atol=0.03)
    correlations = np.corrcoef(draws[:, rates > 0].T)
    np.testing.assert_allclose(correlations, np.eye(len(correlations)), atol=0.06)
    np.testing.assert_allclose(
        poisson.log_prob(batch[0]), stats.poisson.logpmf(draws[0], rates).sum(1), rtol=1e-5
    )


def test_a_draw_that_overflows_is_not_silently_cut():
    draw = pr.PoissonFactorization(np.ones((4, 2)), np.full((5, 2), 9.0), capacity=16).sample(
        jax.random.key(0)
    )
    with pytest.raises(pr.InputError, match="capacity"):
        draw.to_scipy()


def test_hpf_runs_under_numpyros_own_tools(small):
    model = pr.models.HPF(factors=2, hierarchical=False)
    prior = Predictive(model, num_samples=3)(jax.random.key(0), small.without_counts())
    assert prior.keys() == {"user_factors", "item_factors", "counts"}
    first, second, _ = (draw.to_scipy() for draw in prior["counts"].unstack())
    assert first.shape == (30, 40)
    assert (first != second).nnz > 0
    svi = SVI(model, AutoNormal(model), numpyro.optim.Adam(0.1), Trace_ELBO())
    losses = svi.run(jax.random.key(0), 200, small, progress_bar=False).losses
    assert losses[-20:].mean() < 0.7 * losses[0]


def test_a_misplaced_likelihood_is_right_or_refused(small):
    poisson = pr.PoissonFactorization(*factors((30, 40), 2))

    def density(plates, change=lambda d: d):
        def model():
            with numpyro.plate_stack("plate", plates):
                numpyro.sample("counts", change(poisson), obs=small.counts)

        return log_density(model, (), {}, {})[0]

    assert density([]) == density([30]) == poisson.log_prob(small.counts).sum()
    with pytest.raises(pr.InputError, match="user plate"):
        density([40, 30])
    with pytest.raises(pr.InputError, match="to_event"):
        density([30], lambda d: d.to_event(1))
    with pytest.raises(pr.InputError, match="matrix"):
        pr.PoissonFactorization(*factors((29, 40), 2)).log_prob(small.counts)


def test_dropout_keeps_its_share_afresh_each_time():
    users, items = np.ogrid[:300, :300]
    first, second = (
        np.asarray(dropout_scale(users, items, 0.3, jnp.uint32(mask_seed))) for mask_seed in (1, 2)
    )
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.09, abs=0.005)
    assert (first == 0).mean(1).std() == pytest.approx(np.sqrt(0.21 / 300), rel=0.15)


def test_long_sums_keep_their_small_terms():
    column = np.full((3_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(pr.jit(column_sums)(column), 300_000, rtol=2e-4)
