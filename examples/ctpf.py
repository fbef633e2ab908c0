"""Collaborative topic Poisson factorization (Gopalan, Charlin and Blei 2014). Can words place an unread item?

words[i, w] ~ Poisson(length[i] × theta[i] · topics[w])
counts[u, i] ~ Poisson(eta[u] · (theta[i] + offsets[i]))

The paper has no `length`, so its theta grows with an item's text, and long texts head every cold list.
"""

from functools import partial

import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 50


def ctpf(data, by_length=True):
    words = data.item_arrays["words"]
    length = (1 + words.sum(axis=1)[:, None]) / words.sum(axis=1).mean() if by_length else 1.0
    factors = dist.Gamma(0.1, 1.0).expand([FACTORS]).to_event(1)
    with numpyro.plate("word", words.shape[1]):
        topics = numpyro.sample("topics", factors)
    with numpyro.plate("item", data.n_items):
        theta = numpyro.sample("theta", factors)
        offsets = numpyro.sample("offsets", dist.Gamma(0.1, 10.0).expand([FACTORS]).to_event(1))
        numpyro.sample("words", pr.PoissonFactorization(length * theta, topics), obs=words)
    with numpyro.plate("user", data.n_users):
        eta = numpyro.sample("eta", factors)
        numpyro.sample("counts", pr.PoissonFactorization(eta, theta + offsets), obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data.binary(), by="item", seed=seed)
    models = {"variant": ctpf, "no length": partial(ctpf, by_length=False), "ctmp": pr.models.CTMP(FACTORS)}
    fits = {name: pr.fit(model, train, chains=4) for name, model in models.items()}
    scores = {name: pr.evaluate(fit, test, metrics="ndcg", by_group=True) for name, fit in fits.items()}
    return {name: figures["cold/ndcg@10"] for name, figures in scores.items()}


if __name__ == "__main__":
    print("nDCG@10 among the cold items:", study(pr.datasets.load("citeulike-t")))
