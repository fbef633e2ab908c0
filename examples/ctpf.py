"""Collaborative topic Poisson factorization (Gopalan, Charlin and Blei 2014). Can words place an unread item?

words[i, w] ~ Poisson(theta[i] · topics[w]), and counts[u, i] ~ Poisson(eta[u] · (theta[i] + offsets[i]))
"""

import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 100


def ctpf(data):
    words = data.item_arrays["words"]
    factors = dist.Gamma(0.3, 0.3).expand([FACTORS]).to_event(1)
    with numpyro.plate("word", words.shape[1]):
        topics = numpyro.sample("topics", factors)
    with numpyro.plate("item", data.n_items):
        theta = numpyro.sample("theta", factors)
        offsets = numpyro.sample("offsets", factors)
        numpyro.sample("words", pr.PoissonFactorization(theta, topics), obs=words)
    with numpyro.plate("user", data.n_users):
        eta = numpyro.sample("eta", factors)
        numpyro.sample("counts", pr.PoissonFactorization(eta, theta + offsets), obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data.binary(), by="item", seed=seed)
    fits = {"variant": pr.fit(ctpf, train), "ctmp": pr.fit(pr.models.CTMP(FACTORS), train)}
    scores = {name: pr.evaluate(fit, test, metrics="ndcg", by_group=True) for name, fit in fits.items()}
    return {name: figures["cold/ndcg@10"] for name, figures in scores.items()}


if __name__ == "__main__":
    print("nDCG@10 among the cold items:", study(pr.datasets.load("citeulike-t")))
