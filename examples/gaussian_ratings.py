"""Matrix factorization with biases (Koren, Bell and Volinsky 2009). How near is a plain function to `mf`?

rating[u, i] ~ Normal(mean + user_bias[u] + item_bias[i] + theta[u] · beta[i], precision)
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 20


def gaussian_ratings(data):
    factors = dist.Normal(0.0, 0.3).expand([FACTORS]).to_event(1)
    bias = dist.Normal(0.0, 0.5).expand([1]).to_event(1)
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0))
    precision = numpyro.sample("precision", dist.Gamma(1.0, 1.0))
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", factors)
        item_bias = numpyro.sample("item_bias", bias)
        items = jnp.concatenate([beta, jnp.ones_like(item_bias), mean + item_bias], axis=1)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", factors)
        user_bias = numpyro.sample("user_bias", bias)
        users = jnp.concatenate([theta, user_bias, jnp.ones_like(user_bias)], axis=1)
        numpyro.sample("ratings", pr.GaussianFactorization(users, items, precision), obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data, seed=seed)
    fits = {"variant": pr.fit(gaussian_ratings, train), "mf": pr.fit(pr.models.MF(), train)}
    return {name: pr.evaluate(fit, test, metrics="rmse")["rmse"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("RMSE:", study(pr.datasets.load("ml-100k")))
