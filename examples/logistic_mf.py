"""Logistic matrix factorization (Johnson 2014). Do signed factors rank as well as HPF's positive ones?"""

import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 20


def logistic_mf(data):
    factors = dist.Normal(0.0, 1.0).expand([FACTORS]).to_event(1)
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", factors)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", factors)
        likelihood = pr.Factorization(theta, beta, lambda score: dist.Bernoulli(logits=score - 3))
        numpyro.sample("used", likelihood, obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data.binary(), seed=seed)
    fits = {"variant": pr.fit(logistic_mf, train), "hpf": pr.fit(pr.models.HPF(FACTORS), train, chains=1)}
    return {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("nDCG@10:", study(pr.datasets.load("ml-100k")))
