"""Dynamic Poisson factorization (Charlin, Ranganath, McInerney and Blei 2015). Does drift predict next month?

Each period has a factorization, whose log factors drift. The last period's gives the scores.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import probrec as pr

FACTORS = 20
PERIODS = 6


def drifting(name, plate):
    """For each period, the factors of a side: lasting ones, times the exp of a random walk."""
    with plate:
        lasting = numpyro.sample(name, dist.Gamma(0.1, 1.0).expand([FACTORS]).to_event(1))
        drift = jnp.zeros((plate.size, 1))
        for period in range(PERIODS):
            drift = numpyro.sample(f"{name}_drift_{period}", dist.Normal(drift, 0.5).to_event(1))
            yield lasting * jnp.exp(drift)


def dynamic_pf(data):
    users = numpyro.plate("user", data.n_users)
    beta = list(drifting("beta", numpyro.plate("item", data.n_items)))
    theta = list(drifting("theta", users))
    with users:
        for period, counts in enumerate(data.periods(PERIODS)):
            numpyro.sample(
                f"counts_{period}", pr.PoissonFactorization(theta[period], beta[period]), obs=counts
            )


def study(data, seed=0):
    train, test = pr.split(data, by="time")
    models = {"variant": dynamic_pf, "hpf": pr.models.HPF(FACTORS)}
    fits = {name: pr.fit(model, train, chains=1, seed=seed) for name, model in models.items()}
    return {name: pr.evaluate(fit, test, metrics="ndcg")["ndcg@10"] for name, fit in fits.items()}


if __name__ == "__main__":
    print("nDCG@10 on the latest rows:", study(pr.datasets.load("online-retail")))
