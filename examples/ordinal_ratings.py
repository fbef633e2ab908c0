"""Ordinal ratings, as in OrdRec (Koren and Sill 2011). Do learned cut points beat evenly spaced stars?"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 20


def ordinal_ratings(data):
    factors = dist.Normal(0.0, 0.5).expand([FACTORS]).to_event(1)
    bias = dist.Normal(0.0, 1.0).expand([1]).to_event(1)
    gaps = dist.Normal(0.0, 3.0).expand([len(data.value_summary.levels) - 1])
    cuts = numpyro.sample("cuts", dist.TransformedDistribution(gaps, dist.transforms.OrderedTransform()))
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", factors)
        item_bias = numpyro.sample("item_bias", bias)
        items = jnp.concatenate([beta, jnp.ones_like(item_bias), item_bias], axis=1)
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", factors)
        user_bias = numpyro.sample("user_bias", bias)
        users = jnp.concatenate([theta, user_bias, jnp.ones_like(user_bias)], axis=1)
        likelihood = pr.Factorization(
            users, items, lambda s: dist.OrderedLogistic(s, cuts), observed_only=True
        )
        numpyro.sample("ratings", likelihood, obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data, seed=seed)
    fits = {"variant": pr.fit(ordinal_ratings, train), "mf": pr.fit(pr.models.MF(), train)}
    return {name: pr.evaluate(fit, test, metrics="rmse")["rmse"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("RMSE:", study(pr.datasets.load("ml-100k")))
