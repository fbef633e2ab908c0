import numpy as np
import scipy.sparse as sp

from probrec.diagnostics.factor_use import factor_use
from probrec.serving.posterior import Gamma


def two_groups(rows_per_group):
    """One chain's factors, in which each group has a factor of its own and nobody has the third."""
    by_group = np.array([[9, 0.01, 0.01], [0.01, 9, 0.01]], np.float32)
    concentration = np.repeat(by_group, rows_per_group, axis=0)[None]
    return Gamma(concentration, np.ones_like(concentration))


def test_a_dead_factor_is_found():
    block = np.ones((6, 5))
    block[0] = 3
    observed = sp.csr_array(np.kron(np.eye(2), block))
    use = factor_use(two_groups(6), two_groups(5), observed)
    assert use["dead"].tolist() == [False, False, True]
    np.testing.assert_allclose(use["share"][:2], 0.5, rtol=1e-4)
    np.testing.assert_allclose(use["items"][:2], 5, rtol=1e-4)
