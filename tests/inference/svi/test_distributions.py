import jax
import numpy as np
import pytest
from scipy import stats

from probrec.inference.svi.distributions import QuickGamma


@jax.jit
def draw(concentration):
    return QuickGamma(concentration, 2.0).sample(jax.random.key(0), (1_000_000,))


@pytest.mark.parametrize("concentration", [0.2, 1.0, 30.0])
def test_quick_gamma_draws(concentration):
    exact = stats.gamma(concentration, scale=0.5)
    assert stats.kstest(np.asarray(draw(concentration)), exact.cdf, method="asymp").statistic < 0.004
