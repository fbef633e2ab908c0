"""The quick special functions, against SciPy's."""

import numpy as np
from scipy import special, stats

from probrec.inference.updates.special import digamma, entropy_of_shape, trigamma


def test_special_functions():
    x = np.logspace(-3, 7, 200, dtype=np.float32)
    exact = x.astype(float)
    np.testing.assert_allclose(digamma(x), special.digamma(exact), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(trigamma(x), special.polygamma(1, exact), rtol=1e-6)
    np.testing.assert_allclose(entropy_of_shape(x), stats.gamma.entropy(exact), rtol=1e-6, atol=2e-6)
