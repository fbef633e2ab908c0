"""Models that a researcher might write."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import probrec as pr


def conjugate(data, k=20):
    """Gamma factors, and a LogNormal rate for each item."""
    with numpyro.plate("item", data.n_items):
        rate = numpyro.sample("item_rate", dist.LogNormal(0.0, 1.0))
        beta = numpyro.sample("item_factors", dist.Gamma(jnp.full(k, 0.3), rate[:, None]).to_event(1))
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("user_factors", dist.Gamma(0.3, 1.0).expand([k]).to_event(1))
        numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)


def two_sites(user_prior, item_prior, link=lambda x: x):
    """A model whose factors are `link` of draws from these priors. Its names mean nothing to probrec."""

    def model(data, k=20):
        def row(prior):
            return prior.expand([*prior.batch_shape[:-1], k]).to_event(1)

        with numpyro.plate("things", data.n_items):
            beta = numpyro.sample("b", row(item_prior))
        with numpyro.plate("people", data.n_users):
            theta = numpyro.sample("a", row(user_prior))
            numpyro.sample("y", pr.PoissonFactorization(link(theta), link(beta)), obs=data.counts)

    return model


lognormal = two_sites(dist.LogNormal(-3.0, 2.0), dist.LogNormal(-3.0, 2.0))
weibull = two_sites(dist.Weibull(0.1, 0.5), dist.HalfCauchy(0.1))
log_linked = two_sites(dist.Normal(-3.0, 2.0), dist.Normal(-3.0, 2.0), jnp.exp)


def mixture(data, k=20):
    """A user's factors are their activity times their shares of the tastes."""
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", dist.Gamma(0.1, 1.0).expand([k]).to_event(1))
    with numpyro.plate("user", data.n_users):
        taste = numpyro.sample("taste", dist.Dirichlet(jnp.full(k, 0.1)))
        activity = numpyro.sample("activity", dist.Exponential(1.0))
        numpyro.sample("counts", pr.PoissonFactorization(taste * activity[:, None], beta), obs=data.counts)


def neural(data, k=20):
    """The rates of an item's factors come from its features, through a network."""
    from flax import nnx
    from numpyro.contrib.module import nnx_module

    features = np.random.default_rng(0).normal(size=(data.n_items, 4)).astype(np.float32)
    network = nnx_module("network", nnx.Linear(4, k, rngs=nnx.Rngs(0)))
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", dist.Gamma(0.3, 1 / jax.nn.softplus(network(features))).to_event(1))
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", dist.Gamma(0.3, 1.0).expand([k]).to_event(1))
        numpyro.sample("counts", pr.PoissonFactorization(theta, beta), obs=data.counts)


def signed(likelihood, k=3, link=lambda x: x, scale=1.0):
    """A model whose factors are `link` of Normal sites, under this likelihood of them."""

    def model(data):
        prior = dist.Normal(0.0, scale).expand([k]).to_event(1)
        with numpyro.plate("things", data.n_items):
            beta = numpyro.sample("b", prior)
        with numpyro.plate("people", data.n_users):
            theta = numpyro.sample("a", prior)
            numpyro.sample("y", likelihood(link(theta), link(beta)), obs=data.counts)

    return model


def logistic(theta, beta):
    return pr.Factorization(theta, beta, lambda score: dist.Bernoulli(logits=score - 2))
