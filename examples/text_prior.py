"""WMF whose item factors are centred on their words, as PFEP's are. Do titles add to a tuned WMF?"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 256
PRECISION, CONFIDENCE = 30.0, 100.0
USER_SCALE, ITEM_SCALE, WEIGHT_SCALE = 0.029, 0.024, 0.086


def text_prior(data):
    words = data.item_arrays["words"]
    weights = numpyro.param("weights", jnp.zeros((words.shape[1], FACTORS)))
    numpyro.factor("ridge", dist.Normal(0.0, WEIGHT_SCALE).log_prob(weights).sum())
    centres = 0.3 * (words @ weights) / jnp.sqrt(1 + words.sum(axis=1))[:, None]
    with numpyro.plate("item", data.n_items):
        beta = numpyro.sample("beta", dist.Normal(centres, ITEM_SCALE).to_event(1))
    with numpyro.plate("user", data.n_users):
        theta = numpyro.sample("theta", dist.Normal(0.0, USER_SCALE).expand([FACTORS]).to_event(1))
        numpyro.sample("used", pr.GaussianFactorization(theta, beta, PRECISION, CONFIDENCE), obs=data.counts)


def study(data, seed=0):
    train, test = pr.split(data.binary(), seed=seed)
    models = {"variant": text_prior, "wmf": pr.models.WMF(FACTORS, regularization=60, confidence=CONFIDENCE)}
    fits = {name: pr.fit(model, train, steps=25) for name, model in models.items()}
    return {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("nDCG@10:", study(pr.datasets.load("citeulike-a")))
