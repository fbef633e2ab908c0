"""A likelihood of your own: a purchase that goes unrecorded with an unknown chance."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

import probrec as pr

FACTORS, LOST = 3, 0.3


def lossy(data):
    lost = numpyro.sample("lost", dist.Beta(1.0, 1.0))
    factors = dist.Gamma(1.0, 1.0).expand([FACTORS]).to_event(1)
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", factors)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", factors)
        likelihood = pr.Factorization(theta, beta, lambda rate: dist.ZeroInflatedPoisson(lost, rate))
        numpyro.sample("counts", likelihood, obs=data.counts)


rng = np.random.default_rng(0)
counts = rng.poisson(rng.exponential(1, (200, FACTORS)) @ rng.exponential(1, (FACTORS, 100)))
data = pr.Interactions.from_sparse(sp.csr_array(counts * (rng.random(counts.shape) > LOST)))

fit = pr.fit(lossy, data, chains=1, steps=200)
estimate = fit.posterior["lost"].mean.item()
print(f"{LOST:.0%} of the pairs were lost, and the model finds {estimate:.0%}.")
print(fit.check(draws=3))
