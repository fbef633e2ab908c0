"""The pass over the non-zeros, by way of the Poisson density and its gradients."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special

import probrec as pr
from probrec.sparse import tiles
from probrec.sparse.counts import SparseCounts


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(tiles, "_TILES_PER_CPU_BLOCK", 7)
    monkeypatch.setattr(tiles, "_TILES_PER_ACCELERATOR_BLOCK", 7)


@pr.jit
def density_and_gradients(counts, theta, beta, weights):
    """Each user's density, and the gradients of their weighted sum."""

    def density(theta, beta):
        return pr.PoissonFactorization(theta, beta).log_prob(counts)

    by_user, pull_back = jax.vjp(density, theta, beta)
    return by_user, *pull_back(weights)


# Up to 20 factors are not padded, 24 are padded to 64, and 70 to 80. Counts need not be whole.
@pytest.mark.parametrize(("n_factors", "unit"), [(1, 1.0), (3, 0.5), (24, 1.0), (70, 1.0)])
@pytest.mark.usefixtures("tiny_blocks")
def test_density_and_gradients_equal_the_dense_ones(small, n_factors, unit):
    dense = small.matrix.toarray() * unit
    counts = SparseCounts.from_scipy(sp.csr_array(dense))
    rng = np.random.default_rng(0)
    theta = rng.gamma(2, 0.3, (30, n_factors))
    beta = rng.gamma(2, 0.3, (40, n_factors))
    weights = np.linspace(0, 2, 30)

    by_user, theta_gradient, beta_gradient = density_and_gradients(counts, theta, beta, weights)

    rates = theta @ beta.T
    expected = dense * np.log(rates) - rates - special.gammaln(dense + 1.0)
    np.testing.assert_allclose(by_user, expected.sum(1), rtol=1e-5)
    slopes = weights[:, None] * (dense / rates - 1)
    np.testing.assert_allclose(theta_gradient, slopes @ beta, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(beta_gradient, slopes.T @ theta, rtol=1e-4, atol=1e-4)
