import numpy as np
import scipy.sparse as sp

import probrec as pr


def test_checks_pass_on_poisson_data():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 1, (300, 3)) @ rng.gamma(0.5, 1, (3, 200)))
    data = pr.Interactions.from_sparse(sp.csr_array(counts))
    checks = pr.fit(pr.models.HPF(3), data, chains=1).check()
    assert checks.loc["density", "observed"] == (counts > 0).mean()
    np.testing.assert_allclose(checks["mean"], checks["observed"], rtol=0.06)


def test_checks_catch_binary_data(shop_fit):
    repeats = shop_fit.check(draws=3).loc["share of counts above 1"]
    assert repeats["observed"] == 0 < repeats["lower"]
