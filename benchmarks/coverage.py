"""How often 90% intervals hold the true rate, on counts simulated from the model itself."""

import numpy as np
import scipy.sparse as sp

import probrec as pr

USERS, ITEMS, FACTORS, SHAPE = 40, 30, 3, 0.5


def main():
    model = pr.models.HPF(FACTORS, False, SHAPE, SHAPE, mean_user_rate=1.0, mean_item_rate=1.0)
    rng = np.random.default_rng(0)
    truth = rng.gamma(SHAPE, 1, (USERS, FACTORS)) @ rng.gamma(SHAPE, 1, (FACTORS, ITEMS))
    data = pr.Interactions.from_sparse(sp.csr_array(rng.poisson(truth)))
    for method, chains in (("nuts", 4), ("cavi", 1), ("cavi", 8), ("svi", 8)):
        fit = pr.fit(model, data, method=method, chains=chains, progress=False)
        rates = fit.predict(np.ndindex(truth.shape), interval=0.9)
        inside = (rates["lower"] <= truth.ravel()) & (truth.ravel() <= rates["upper"])
        print(f"{method}, {chains} chains: {inside.mean():.1%} covered, mean std {rates['std'].mean():.3f}")
