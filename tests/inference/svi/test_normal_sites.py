"""The Gaussian closed forms against plain Monte Carlo, and the Normal sites' steps against dense solves."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.sparse as sp
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import probrec as pr
from probrec.inference.svi.elbo import Objective

VALUES = np.array([[1.0, 0, 3], [0, 2, 1]])
COUNTS = pr.Interactions.from_sparse(sp.csr_array(VALUES)).counts
DRAWS = 40_000
RNG = np.random.default_rng(0)
SHAPES = {"centre": (2,), "mean": (), "bias": (2, 1), "theta": (2, 2), "beta": (3, 2)}
Q = {
    site: dist.Normal(RNG.normal(size=shape), RNG.uniform(0.3, 0.8, shape)) for site, shape in SHAPES.items()
}
Q = {"tau": dist.Gamma(6.0, 3.0), "noise": dist.Gamma(8.0, 5.0), **Q}
ALL = "tau noise centre mean bias beta theta"


class Case(NamedTuple):
    conjugate_sites: str = ALL
    confidence: float | None = None
    theta_prior: Callable = lambda v: dist.Normal(0.0, 1.0)
    user_factors: Callable = lambda v: v.theta
    item_factors: Callable = lambda v: v.beta


CASES = {
    "hierarchical": Case(theta_prior=lambda v: dist.Normal(v.centre + 2 * v.bias, v.tau**-0.5)),
    "confidence": Case(confidence=1.5, theta_prior=lambda v: dist.Normal(0.0, 1 / jnp.sqrt(3 * v.tau))),
    "biases": Case(
        user_factors=lambda v: jnp.concatenate([v.theta, v.mean - v.bias], axis=1),
        item_factors=lambda v: jnp.concatenate([v.beta, jnp.ones((3, 1))], axis=1),
    ),
    "product of sites": Case(item_factors=lambda v: v.beta * v.centre),
    "a scale": Case(ALL.replace("tau ", ""), theta_prior=lambda v: dist.Normal(0.0, v.tau)),
    "repeated in a row": Case(ALL.replace("bias ", ""), user_factors=lambda v: v.theta + v.bias),
    "mixed in a row": Case(ALL.replace(" theta", ""), user_factors=lambda v: v.theta @ jnp.ones((2, 2))),
    "shared": Case(
        ALL.replace("centre ", ""),
        user_factors=lambda v: v.theta + v.centre,
        item_factors=lambda v: v.beta + v.centre,
    ),
}


def guide():
    for name, q in Q.items():
        numpyro.sample(name, q.to_event())


def model(case):
    v = SimpleNamespace(**{site: numpyro.sample(site, dist.Gamma(2.0, 1.0)) for site in ("tau", "noise")})
    for site in ("centre", "mean", "bias", "beta"):
        setattr(v, site, numpyro.sample(site, dist.Normal(0.5, 2.0).expand(SHAPES[site]).to_event()))
    v.theta = numpyro.sample("theta", case.theta_prior(v).expand([2, 2]).to_event())
    likelihood = pr.GaussianFactorization(
        case.user_factors(v), case.item_factors(v), v.noise, case.confidence
    )
    numpyro.sample("values", likelihood, obs=COUNTS)


@pytest.fixture(scope="module")
def draws():
    rng = np.random.default_rng(1)
    draws = {site: rng.normal(Q[site].loc, Q[site].scale, (DRAWS, *shape)) for site, shape in SHAPES.items()}
    return draws | {
        site: rng.gamma(Q[site].concentration, 1 / Q[site].rate, DRAWS) for site in ("tau", "noise")
    }


@pytest.mark.parametrize("name", CASES)
def test_closed_forms_agree_with_monte_carlo(name, draws):
    case = CASES[name]
    priors_alone = handlers.block(partial(model, case), hide=["values"])

    def evaluate(values):
        objective = Objective(jax.random.key(0), {}, partial(model, case), handlers.substitute(guide, values))
        assert objective.conjugate_sites() == case.conjugate_sites.split()
        v = SimpleNamespace(**values)
        log_ratio = log_density(priors_alone, (), {}, values)[0] - log_density(guide, (), {}, values)[0]
        return objective.elbo(), log_ratio, case.user_factors(v) @ case.item_factors(v).T

    ours, log_ratios, scores = jax.device_get(jax.jit(jax.vmap(evaluate))(draws))
    precisions = draws["noise"][:, None, None] * (1 + (case.confidence or 0) * VALUES)
    if case.confidence is None:
        by_pair = stats.norm.logpdf(VALUES, scores, precisions**-0.5) * (VALUES > 0)
    else:
        by_pair = stats.norm.logpdf(VALUES > 0, scores, precisions**-0.5)
    reference = log_ratios + by_pair.sum((1, 2))
    standard_error = np.hypot(stats.sem(ours), stats.sem(reference))
    assert ours.mean(dtype=float) == pytest.approx(reference.mean(), abs=4 * standard_error)


@pytest.mark.parametrize("batch_size", [None, pytest.param(5, marks=pytest.mark.slow)])
def test_a_regression_gets_its_exact_posterior_mean(rated, batch_size):
    """With the items' factors given, each user is a ridge regression. Some of the ratings are a stored 0."""
    features = np.random.default_rng(0).normal(size=(rated.n_items, 3))

    def regression(data):
        with numpyro.plate("user", data.n_users):
            theta = numpyro.sample("theta", dist.Normal(1.0, 0.5).expand([3]).to_event(1))
            likelihood = pr.GaussianFactorization(theta, data.item_arrays["features"], 2.0)
            numpyro.sample("ratings", likelihood, obs=data.counts)

    data = rated.with_arrays(items={"features": features})
    fit = pr.fit(regression, data, steps=40, batch_size=batch_size)
    assert fit.training.updates == {"theta": "coordinate"}
    for user in range(rated.n_users):
        row = rated.matrix[[user]]
        design = features[row.indices]
        precision = 2 * design.T @ design + 4 * np.eye(3)
        mean = np.linalg.solve(precision, 2 * design.T @ row.data + 4)
        np.testing.assert_allclose(fit.posterior["theta"].mean[0, user], mean, atol=2e-3)
        np.testing.assert_allclose(
            fit.posterior["theta"].variance[0, user], 1 / np.diag(precision), rtol=1e-3
        )
