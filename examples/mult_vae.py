"""Mult-VAE (Liang, Krishnan, Hoffman and Jebara 2018). Does a network beat a product of factors?"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from flax import nnx
from numpyro.contrib.module import nnx_module

import probrec as pr

LATENT, HIDDEN = 64, 200
KL_WEIGHT = 0.2


def mult_vae(data):
    decoder = nnx_module("decoder", nnx.Linear(LATENT, HIDDEN, rngs=nnx.Rngs(0)))
    items = numpyro.param("items", lambda key: dist.Normal(0, 0.02).sample(key, (data.n_items, HIDDEN + 1)))
    with numpyro.plate("user", data.n_users):
        with numpyro.handlers.scale(scale=KL_WEIGHT):
            z = numpyro.sample("z", dist.Normal(0.0, 1.0).expand([LATENT]).to_event(1))
        hidden = jnp.concatenate([jnp.tanh(decoder(z)), jnp.ones((data.n_users, 1))], axis=1)
        numpyro.sample("counts", pr.SoftmaxFactorization(hidden, items), obs=data.counts)


def encoder(data):
    inputs = numpyro.param("inputs", lambda key: dist.Normal(0, 0.02).sample(key, (data.n_items, HIDDEN)))
    layer = nnx_module("encoder", nnx.Linear(HIDDEN, 2 * LATENT, rngs=nnx.Rngs(1)))
    lengths = jnp.sqrt(jnp.maximum(data.counts.sum(axis=1), 1))[:, None]
    loc, log_scale = jnp.split(layer(jnp.tanh(data.with_dropout(0.5) @ inputs / lengths)), 2, axis=1)
    with numpyro.plate("user", data.n_users), numpyro.handlers.scale(scale=KL_WEIGHT):
        numpyro.sample("z", dist.Normal(loc, jnp.exp(log_scale)).to_event(1))


def study(data, seed=0):
    train, test = pr.split(data.binary(), seed=seed)
    fits = {"variant": pr.fit(mult_vae, train, guide=encoder), "hpf": pr.fit(pr.models.HPF(), train)}
    return {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("nDCG@10:", study(pr.datasets.load("ml-100k")))
