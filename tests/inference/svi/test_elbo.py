"""Every closed form against plain Monte Carlo, with NumPy's own draws."""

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
from scipy.special import gammaln

import probrec as pr
from probrec.distributions.traces import run_abstractly
from probrec.inference.svi.elbo import Objective

COUNTS = np.array([[1, 0, 3], [0, 2, 1]])
SPARSE_COUNTS = pr.Interactions.from_sparse(sp.csr_array(COUNTS)).counts
DRAWS = 60_000
Q = {
    "s": dist.Gamma(np.array([3.0, 5.0]), 2.5),
    "z": dist.Normal(np.array([0.2, -0.3]), 0.5),
    "p": dist.Dirichlet(np.array([[2.0, 3.0], [4.0, 1.5]])),
    "theta": dist.Gamma(np.array([[2.0, 3.0], [4.0, 1.5]]), 2.0),
    "beta": dist.Gamma(np.array([[2.0, 1.0], [1.5, 3.0], [3.0, 2.0]]), 3.0),
}


class Case(NamedTuple):
    """A model, as three functions of the sites' values, and what the ELBO should find in it."""

    conjugate_sites: str
    exact_sites: str = "theta beta"  # of those behind the likelihood
    theta_prior: Callable = lambda v: dist.Gamma(0.3, 1.0)
    user_factors: Callable = lambda v: v.theta
    item_factors: Callable = lambda v: v.beta


CASES = {
    "plain": Case("s z beta theta"),
    "latent rate": Case("s z beta theta", theta_prior=lambda v: dist.Gamma(2.0, 3 * v.s[:, None])),
    "inverse rate": Case("z beta theta", theta_prior=lambda v: dist.Gamma(2.0, 1 / v.s[:, None])),
    "shape and rate": Case("z beta theta", theta_prior=lambda v: dist.Gamma(v.s[:, None], v.s[:, None])),
    "lognormal": Case("s beta", theta_prior=lambda v: dist.LogNormal(v.z, 0.7)),
    "halfnormal": Case("z beta", theta_prior=lambda v: dist.HalfNormal(1 + v.s[:, None])),
    "weibull": Case("s z beta", theta_prior=lambda v: dist.Weibull(1.0, 0.7)),
    "scaled": Case("s z beta theta", "s theta beta", user_factors=lambda v: v.theta * v.s[:, None] / 2),
    "simplex": Case("s z beta theta", "p s beta", user_factors=lambda v: v.p * v.s[:, None]),
    "exp": Case("s beta theta", "theta z beta", user_factors=lambda v: v.theta * jnp.exp(v.z - 1)),
    "exp of double": Case("s beta theta", user_factors=lambda v: v.theta * jnp.exp(2 * v.z)),
    "squared": Case("s z beta", "beta", user_factors=lambda v: v.theta * v.theta),
    "sum": Case("s z beta theta", "theta s beta", user_factors=lambda v: v.theta + v.s[:, None]),
    "one less": Case("s z beta theta", user_factors=lambda v: v.theta * (1 - v.p)),
    "matrix product": Case("s z beta theta", "theta p beta", user_factors=lambda v: v.theta @ v.p),
    "concatenated": Case(
        "s z beta theta",
        "theta s beta",
        user_factors=lambda v: jnp.concatenate([v.theta, v.s[:, None]], axis=1),
        item_factors=lambda v: jnp.concatenate([v.beta, jnp.ones((3, 1))], axis=1),
    ),
    "shared": Case("z beta theta", user_factors=lambda v: v.theta * v.s, item_factors=lambda v: v.beta * v.s),
}


def guide():
    for name, q in Q.items():
        numpyro.sample(name, q.to_event())


def model(case=CASES["plain"]):
    v = SimpleNamespace()
    v.s = numpyro.sample("s", dist.Exponential(1.5).expand([2]).to_event())
    v.z = numpyro.sample("z", dist.Normal(0.5, 2.0).expand([2]).to_event())
    v.p = numpyro.sample("p", dist.Dirichlet(jnp.array([0.4, 2.0])).expand([2]).to_event())
    v.beta = numpyro.sample("beta", dist.Gamma(0.3, 1.0).expand([3, 2]).to_event())
    with numpyro.plate("user", 2):
        v.theta = numpyro.sample("theta", case.theta_prior(v).expand([2, 2]).to_event(1))
        likelihood = pr.PoissonFactorization(case.user_factors(v), case.item_factors(v))
        numpyro.sample("counts", likelihood, obs=SPARSE_COUNTS)


@pytest.fixture(scope="module")
def draws():
    """The guide's draws by site. JAX's rejection sampler for them would take most of these tests' time."""
    rng = np.random.default_rng(0)
    draws = {}
    for name in ("s", "theta", "beta"):
        draws[name] = rng.gamma(Q[name].concentration, 1 / Q[name].rate, (DRAWS, *Q[name].batch_shape))
    draws["z"] = rng.normal(Q["z"].loc, Q["z"].scale, (DRAWS, 2))
    draws["p"] = np.stack([rng.dirichlet(row, DRAWS) for row in Q["p"].concentration], axis=1)
    return draws


@pytest.fixture(scope="module")
def log_q(draws):
    return np.asarray(jax.jit(jax.vmap(lambda values: log_density(guide, (), {}, values)[0]))(draws))


def monte_carlo_log_joints(case, draws):
    """By draw: the log joint, and its bound, in whose log the exact sites are at their geometric means."""
    priors_alone = handlers.block(partial(model, case), hide=["counts"])
    geometric = {site: np.exp(np.log(x).mean(0)) for site, x in draws.items() if site != "z"}
    geometric["z"] = draws["z"].mean(0)

    def rates(values):
        v = SimpleNamespace(**values)
        return case.user_factors(v) @ case.item_factors(v).T

    def evaluate(values):
        in_bound = values | {site: geometric[site] for site in case.exact_sites.split()}
        return log_density(priors_alone, (), {}, values)[0], rates(values), rates(in_bound)

    log_prior, true_rates, bound_rates = jax.device_get(jax.jit(jax.vmap(evaluate))(draws))
    return [
        log_prior + (COUNTS * np.log(in_log) - true_rates - gammaln(COUNTS + 1)).sum((1, 2))
        for in_log in (true_rates, bound_rates)
    ]


@pytest.mark.parametrize("name", CASES)
def test_closed_forms_agree_with_monte_carlo(name, draws, log_q):
    case = CASES[name]

    def elbo(values):
        objective = Objective(jax.random.key(0), {}, partial(model, case), handlers.substitute(guide, values))
        assert set(objective.terms["counts"].exact_sites) == set(case.exact_sites.split())
        assert objective.conjugate_sites() == case.conjugate_sites.split()
        return objective.elbo()

    ours = np.asarray(jax.jit(jax.vmap(elbo))(draws), float)
    exact, bound = (log_joint - log_q for log_joint in monte_carlo_log_joints(case, draws))
    standard_error = np.hypot(stats.sem(ours), stats.sem(bound))
    assert ours.mean() == pytest.approx(bound.mean(), abs=4 * standard_error)
    assert ours.mean() < exact.mean()


def one_site(distribution):
    return lambda: numpyro.sample("x", distribution)


@pytest.mark.parametrize("prior", [dist.Gamma(2.0, 3.0), dist.LogNormal(0.3, 0.8), dist.HalfNormal(2.0)])
def test_a_log_normal_guide_is_integrated_out(prior):
    q = dist.TransformedDistribution(dist.Normal(0.2, 0.6), dist.transforms.ExpTransform())
    same_in_scipy = stats.lognorm(0.6, scale=np.exp(0.2))
    draws = same_in_scipy.rvs(DRAWS, random_state=0)
    reference = np.asarray(jax.jit(lambda x: prior.log_prob(x))(draws)) - same_in_scipy.logpdf(draws)

    @jax.jit
    def elbo():
        objective = Objective(jax.random.key(0), {}, one_site(prior), one_site(q))
        assert not objective.sampled_sites
        return objective.elbo()

    assert float(elbo()) == pytest.approx(reference.mean(), abs=4 * stats.sem(reference))


def test_a_guide_with_dependent_sites_is_sampled():
    def tied():
        s = numpyro.sample("s", Q["s"].to_event())
        numpyro.sample("theta", dist.Gamma(Q["theta"].concentration, s).to_event())
        handlers.block(handlers.seed(guide, 0), hide=["s", "theta"])()

    integrated_out = run_abstractly(lambda: set(Objective(jax.random.key(0), {}, model, tied).marginals))
    assert integrated_out == {"z", "p", "beta"}


def test_particles_are_averaged_however_they_are_mapped():
    prior = one_site(dist.Laplace(0.0, 1.0))
    q = one_site(dist.Normal(0.5, 1.0))

    @jax.jit
    def losses(key):
        singly = jax.vmap(lambda key: pr.ClosedFormELBO().loss(key, {}, prior, q))(jax.random.split(key, 3))
        together = [pr.ClosedFormELBO(3, way).loss(key, {}, prior, q) for way in (True, False, jax.lax.map)]
        return singly.mean(), together

    expected, found = jax.device_get(losses(jax.random.key(0)))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_pieces_work_inside_numpyros_svi(shop, shop_fit):
    train, _ = shop
    model = pr.models.HPF(8)
    guide = pr.AutoConjugate(model)
    svi = numpyro.infer.SVI(model, guide, numpyro.optim.Adam(0.1, b2=0.9), pr.ClosedFormELBO())

    @jax.jit  # outside it, NumPyro's start would compile each operation on its own
    def fit_and_draw(start):
        result = svi.run(jax.random.key(0), 100, train, progress_bar=False, init_params=start)
        return result.losses[-1], guide.sample_posterior(jax.random.key(1), result.params, sample_shape=(2,))

    loss, draws = fit_and_draw(pr.start_params(model, train))
    assert -float(loss) == pytest.approx(shop_fit.elbo[0][-1], rel=0.01)
    assert draws["user_rate"].shape == (2, 400)
    assert guide.sites["user_factors"].family == "gamma"
