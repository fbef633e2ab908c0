"""A Flax network sets each item's prior from its features, so that an item nobody bought finds its buyers."""

import jax
import numpyro
import numpyro.distributions as dist
import pandas as pd
from flax import nnx
from numpyro.contrib.module import nnx_module

import probrec as pr

FACTORS = 8

data = pr.datasets.shop(400).binary()
kinds = data.titles.str.split(n=1).str[1]
features = pd.get_dummies(kinds).to_numpy("float32")  # a row for each of data.items.ids


def neural(data):
    network = nnx_module("network", nnx.Linear(features.shape[1], FACTORS, rngs=nnx.Rngs(0)))
    with numpyro.plate("item", data.n_items):
        shape = jax.nn.softplus(3 * network(features) - 1)
        beta = numpyro.sample("beta", dist.Gamma(shape, 5.0).to_event(1))
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", dist.Gamma(0.1, 1.0).expand([FACTORS]).to_event(1))
        numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)


unsold = data.titles.index[data.titles == "Pro tent"][0]
train = data.select(data.items.ids[data.item_index] != unsold)
fit = pr.fit(neural, train, chains=1, steps=200)
neighbours = data.titles[fit.similar_items(unsold, n=5)["similar"]]
print(fit, f"Most like the Pro tent: {', '.join(neighbours)}", sep="\n")
