import numpy as np
import scipy.sparse as sp

import probrec as pr


def test_the_true_model_is_calibrated_and_a_wrong_one_is_not():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, 0.5, (1500, 3)) @ rng.gamma(0.5, 0.5, (3, 200))

    def counts(rates):
        return pr.Interactions.from_sparse(sp.csr_array(rng.poisson(rates)))

    fit = pr.fit(pr.models.HPF(3, user_shape=0.5, item_shape=0.5), counts(rates), chains=1, steps=100)
    right = fit.calibration(counts(rates / 4))
    np.testing.assert_allclose(right.totals["covered_exactly"], 0.9, atol=0.04)
    assert right.totals["users"].tolist() == [500, 500, 500, 1500]
    large_bands = right.probabilities.loc["all"].query("pairs * predicted > 500")
    np.testing.assert_allclose(large_bands["observed"], large_bands["predicted"], rtol=0.12)

    change_of_activity = rng.exponential(1, (1500, 1))
    wrong = fit.calibration(counts(rates / 4 * change_of_activity))
    assert wrong.totals.loc["all", "covered"] < 0.6
