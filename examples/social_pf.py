"""Social Poisson factorization (Chaney, Blei and Eliassi-Rad 2015). Which friends does a user follow?

rate[u, i] = theta[u] · beta[i] + the sum over u's friends v of influence[u, v] × counts[v, i]
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse as sp

import probrec as pr

FACTORS = 8


def social_pf(data):
    friends = data.sparse_rate("friends")
    factors = dist.Gamma(0.3, 1.0).expand([FACTORS]).to_event(1)
    with numpyro.plate("link", friends.n_links):
        influence = numpyro.sample("influence", dist.Gamma(0.3, 3.0))
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", factors)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", factors)
        likelihood = pr.PoissonFactorization(theta, beta, extra=friends.weighted(influence))
        numpyro.sample("counts", likelihood, obs=data.counts)


def with_planted_friends(data, rng):
    """Each user of the second half has five friends in the first, and copies from about two of them."""
    n_leaders = data.n_users // 2
    followers = np.repeat(np.arange(n_leaders, data.n_users), 5)
    pairs = followers, rng.integers(n_leaders, size=len(followers))
    friends = sp.csr_array((np.ones(len(followers)), pairs), (data.n_users, data.n_users)).sign()
    influence = friends.copy()
    influence.data = rng.uniform(0.2, 0.8, friends.nnz) * (rng.random(friends.nnz) < 0.4)
    copied = influence @ data.matrix
    copied.data = rng.poisson(copied.data)
    social = pr.Interactions.from_sparse(data.matrix + copied, feedback="counts")
    return social.with_arrays(users={"friends": friends}), influence.data


def study(data, seed=0):
    data, planted = with_planted_friends(data.binary(), np.random.default_rng(seed))
    train, test = pr.split(data, seed=seed)
    fits = {"variant": pr.fit(social_pf, train), "hpf": pr.fit(pr.models.HPF(FACTORS), train)}
    found = fits["variant"].posterior["influence"].mean.mean(0)  # in the order of the friends' entries
    scores = {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}
    return {"correlation with the planted influence": float(np.corrcoef(found, planted)[0, 1])} | scores


if __name__ == "__main__":
    print("nDCG@10:", study(pr.datasets.load("ml-100k")))
