"""Poisson factorization with biases (Gopalan, Hofman and Blei 2015). Does it help to set popularity apart?

rate[u, i] = theta[u] · beta[i] + user_bias[u] + item_bias[i]
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 20


def with_biases(data):
    factors = dist.Gamma(0.1, 1.0).expand([FACTORS]).to_event(1)
    bias = dist.Gamma(0.3, 30.0).expand([1]).to_event(1)
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", factors)
        item_bias = numpyro.sample("item_bias", bias)
        items = jnp.concatenate([beta, jnp.ones_like(item_bias), item_bias], axis=1)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", factors)
        user_bias = numpyro.sample("user_bias", bias)
        users = jnp.concatenate([theta, user_bias, jnp.ones_like(user_bias)], axis=1)
        numpyro.sample("counts", pr.PoissonFactorization(users, items), obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data.binary(), seed=seed)
    fits = {"variant": pr.fit(with_biases, train), "hpf": pr.fit(pr.models.HPF(FACTORS), train)}
    return {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("nDCG@10:", study(pr.datasets.load("ml-100k")))
