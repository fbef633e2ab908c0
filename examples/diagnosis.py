"""Find out that counts are overdispersed, fix the likelihood, and confirm it in ArviZ."""

import arviz_stats
import numpy as np
import scipy.sparse as sp

import probrec as pr

rng = np.random.default_rng(0)
rates = rng.gamma(0.5, 1, (200, 3)) @ rng.gamma(0.5, 1, (3, 100))
data = pr.Interactions.from_sparse(sp.csr_array(rng.poisson(rates * rng.gamma(0.5, 2, rates.shape))))

fits = {
    name: pr.fit(pr.models.HPF(factors=3, likelihood=name), data, chains=1, steps=100)
    for name in ("poisson", "negative-binomial")
}
for name, fit in fits.items():
    print(name, fit.check(draws=3).loc[["density"]], sep="\n")

trees = {name: fit.to_arviz(range(15), range(15), prior=False) for name, fit in fits.items()}
comparison = arviz_stats.compare(trees)
print(comparison)
pr.report(fits["negative-binomial"], "report.html")
