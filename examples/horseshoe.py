"""A horseshoe prior (Carvalho, Polson and Scott 2010), centred, on the items' factors. Does sparsity help?"""

import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 20


def horseshoe(data):
    overall = numpyro.sample("overall", dist.HalfCauchy(1.0))
    with numpyro.plate("item", data.n_items):
        local = numpyro.sample("local", dist.HalfCauchy(1.0).expand([FACTORS]).to_event(1))
        beta = numpyro.sample("beta", dist.HalfNormal(overall * local).to_event(1))
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", dist.Gamma(0.3, 1.0).expand([FACTORS]).to_event(1))
        numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data.binary(), seed=seed)
    models = {"variant": horseshoe, "hpf": pr.models.HPF(FACTORS)}
    fits = {name: pr.fit(model, train, chains=1) for name, model in models.items()}
    return {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("nDCG@10:", study(pr.datasets.load("ml-100k")))
