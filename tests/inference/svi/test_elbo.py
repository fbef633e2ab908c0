"""Every closed form against plain Monte Carlo, with NumPy's own draws."""

from functools import partial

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
from probrec.inference.svi.guide import QuickGamma

DATA = pr.Interactions.from_sparse(sp.csr_array([[1, 0, 3], [0, 2, 1]]))
DRAWS = 60_000
Q = {
    "s": dist.Gamma(jnp.array([3.0, 5.0]), 2.5),
    "z": dist.Normal(jnp.array([0.2, -0.3]), 0.5),
    "p": dist.Dirichlet(jnp.array([[2.0, 3.0], [4.0, 1.5]])),
    "theta": dist.Gamma(jnp.array([[2.0, 3.0], [4.0, 1.5]]), 2.0),
    "beta": dist.Gamma(jnp.array([[2.0, 1.0], [1.5, 3.0], [3.0, 2.0]]), 3.0),
}


def guide():
    for name, q in Q.items():
        numpyro.sample(name, q.to_event())


def model(prior=lambda v: dist.Gamma(0.3, 1.0), arguments=lambda v: (v["theta"], v["beta"])):
    v = {"s": numpyro.sample("s", dist.Exponential(1.5).expand([2]).to_event())}
    v["z"] = numpyro.sample("z", dist.Normal(0.5, 2.0).expand([2]).to_event())
    v["p"] = numpyro.sample("p", dist.Dirichlet(jnp.array([0.4, 2.0])).expand([2]).to_event())
    v["beta"] = numpyro.sample("beta", dist.Gamma(0.3, 1.0).expand([3, 2]).to_event())
    with numpyro.plate("user", 2):
        v["theta"] = numpyro.sample("theta", prior(v).expand([2, 2]).to_event(1))
        numpyro.sample("counts", pr.PoissonFactorization(*arguments(v)), obs=DATA.counts)


def monte_carlo(model, expected):
    """The ELBO, with the Poisson bound's geometric means taken over the draws for `expected` arguments."""
    rng = np.random.default_rng(0)
    draws = {
        name: rng.gamma(q.concentration, 1 / q.rate, (DRAWS, *q.batch_shape))
        for name, q in Q.items()
        if isinstance(q, dist.Gamma)
    }
    draws["z"] = rng.normal(Q["z"].loc, Q["z"].scale, (DRAWS, 2))
    draws["p"] = np.stack([rng.dirichlet(row, DRAWS) for row in np.asarray(Q["p"].concentration)], 1)

    def one(values):
        joint, trace = log_density(model, (), {}, values)
        fn = trace["counts"]["fn"]
        return joint - log_density(guide, (), {}, values)[0], fn.user_factors, fn.item_factors

    elbos, *arguments = jax.device_get(jax.jit(jax.vmap(one))(draws))
    bounded = [
        np.exp(np.log(x).mean(0, keepdims=True, dtype=float)) if name in expected else x
        for name, x in zip(("user_factors", "item_factors"), arguments, strict=True)
    ]
    exact, bound = (np.log(theta @ beta.swapaxes(1, 2)) for theta, beta in (arguments, bounded))
    return elbos - (DATA.matrix.toarray() * (exact - bound)).sum((1, 2))


def s(v):
    return v["s"][:, None]


def user(change):
    return {"arguments": lambda v: (change(v), v["beta"])}


BOTH, ITEMS = {"user_factors", "item_factors"}, {"item_factors"}
CASES = {
    "plain": ({}, BOTH, "s beta theta"),
    "latent rate": ({"prior": lambda v: dist.Gamma(2.0, 3 * s(v))}, BOTH, "s beta theta"),
    "inverse rate": ({"prior": lambda v: dist.Gamma(2.0, 1 / s(v))}, BOTH, "beta theta"),
    "shape and rate": ({"prior": lambda v: dist.Gamma(s(v), s(v))}, BOTH, "beta theta"),
    "lognormal": ({"prior": lambda v: dist.LogNormal(v["z"], 0.7)}, BOTH, "s beta"),
    "halfnormal": ({"prior": lambda v: dist.HalfNormal(1 + s(v))}, BOTH, "beta"),
    "weibull": ({"prior": lambda v: dist.Weibull(1.0, 0.7)}, BOTH, "s beta"),
    "scaled": (user(lambda v: v["theta"] * s(v) / 2), BOTH, "s beta theta"),
    "simplex": (user(lambda v: v["p"] * s(v)), BOTH, "s beta theta"),
    "exp": (user(lambda v: v["theta"] * jnp.exp(v["z"] - 1)), BOTH, "s beta theta"),
    "exp of double": (user(lambda v: v["theta"] * jnp.exp(2 * v["z"])), ITEMS, "s beta"),
    "squared": (user(lambda v: v["theta"] * v["theta"]), ITEMS, "s beta"),
    "sum": (user(lambda v: v["theta"] + s(v)), ITEMS, "beta"),
    "shared": ({"arguments": lambda v: (v["theta"] * v["s"], v["beta"] * v["s"])}, set(), ""),
}


@pytest.mark.parametrize("case", CASES)
def test_closed_forms_agree_with_monte_carlo(case):
    changes, expected, conjugate = CASES[case]
    variant = partial(model, **changes)

    def elbo(key):
        objective = Objective(key, {}, variant, guide)
        assert objective.terms["counts"].expected == expected
        assert objective.conjugate_sites() == conjugate.split()
        return objective.elbo()

    ours = np.asarray(jax.jit(jax.vmap(elbo))(jax.random.split(jax.random.key(0), DRAWS)), float)
    reference = monte_carlo(variant, expected)
    assert ours.mean() == pytest.approx(
        reference.mean(), abs=4 * np.hypot(stats.sem(ours), stats.sem(reference))
    )


@pytest.mark.parametrize("prior", [dist.Gamma(2.0, 3.0), dist.LogNormal(0.3, 0.8), dist.HalfNormal(2.0)])
def test_a_log_normal_guide_is_integrated_out(prior):
    def one_site(fn):
        return lambda: numpyro.sample("x", fn)

    q = dist.TransformedDistribution(dist.Normal(0.2, 0.6), dist.transforms.ExpTransform())
    exact = stats.lognorm(0.6, scale=np.exp(0.2))
    draws = exact.rvs(DRAWS, random_state=0)
    reference = np.asarray(prior.log_prob(draws)) - exact.logpdf(draws)
    objective = Objective(jax.random.key(0), {}, one_site(prior), one_site(q))
    assert not objective.terms["x"].drawn
    assert objective.elbo() == pytest.approx(reference.mean(), abs=4 * stats.sem(reference))


def test_a_guide_with_dependent_sites_is_sampled():
    def tied():
        first = numpyro.sample("s", Q["s"].to_event())
        numpyro.sample("theta", dist.Gamma(Q["theta"].concentration, first).to_event())
        handlers.block(handlers.seed(guide, 0), hide=["s", "theta"])()

    assert set(Objective(jax.random.key(0), {}, model, tied).marginals) == {"z", "p", "beta"}


@pytest.mark.parametrize("shape", [0.2, 1.0, 30.0])
def test_quick_gamma_draws(shape):
    draws = QuickGamma(shape, 2.0).sample(jax.random.key(0), (1_000_000,))
    assert stats.kstest(np.asarray(draws), stats.gamma(shape, scale=0.5).cdf).statistic < 0.004


def test_the_pieces_work_inside_numpyros_svi(shop):
    train, _ = shop
    model = pr.models.HPF(8)
    guide = pr.AutoConjugate(model)
    svi = numpyro.infer.SVI(model, guide, numpyro.optim.Adam(0.1, b2=0.9), pr.ClosedFormELBO())
    result = svi.run(
        jax.random.key(0), 100, train, progress_bar=False, init_params=pr.start_params(model, train)
    )
    assert -result.losses[-1] == pytest.approx(pr.fit(model, train, chains=1).elbo[0][-1], rel=0.01)
    draws = jax.jit(lambda key: guide.sample_posterior(key, result.params, sample_shape=(2,)))(
        jax.random.key(1)
    )
    assert draws["user_rate"].shape == (2, 400)
    assert guide.sites["user_factors"].family == "gamma"
