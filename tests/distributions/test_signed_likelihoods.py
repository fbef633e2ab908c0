"""The likelihoods of signed factors, and the extra rate, against dense float64 references."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.sparse as sp
from scipy import special, stats

import probrec as pr
from probrec.sparse import sums
from probrec.sparse.counts import SparseCounts

RNG = np.random.default_rng(0)
SHAPE = 9, 7
IS_STORED = RNG.random(SHAPE) < 0.5
COUNTS = IS_STORED * RNG.integers(1, 4, SHAPE)
STARS = np.array([-1.0, 0.0, 0.5, 2.0])[RNG.integers(4, size=SHAPE)]  # with stored zeros
WEIGHTS = (RNG.random(SHAPE) < 0.6) * RNG.uniform(0.5, 2, SHAPE)
FRIENDS = (RNG.random((9, 9)) < 0.3) * (1 - np.eye(9)) * RNG.uniform(0.5, 2, (9, 9))
CUTS = np.array([-1.0, 0.2, 0.9])

OF_COUNTS = pr.Interactions.from_sparse(sp.csr_array(COUNTS)).with_arrays(
    users={"friends": sp.csr_array(FRIENDS), "promoted": sp.csr_array(WEIGHTS)}
)
OF_STARS = pr.Interactions.from_sparse(
    sp.coo_array((STARS[IS_STORED], IS_STORED.nonzero()), SHAPE), feedback="ratings"
)


class Case(NamedTuple):
    data: pr.Interactions
    likelihood: Callable  # from theta, beta and one more argument
    by_pair: Callable  # from dense scores and that argument
    is_signed: bool = True


def logistic(weights=None):
    return lambda u, v, x: pr.Factorization(u, v, lambda s: dist.Bernoulli(logits=s - x), weights=weights)


def logistic_by_pair(scores, shift):
    return stats.bernoulli.logpmf(IS_STORED, special.expit(scores - shift))


def ordinal_by_pair(scores, stretch):
    below = special.expit(stretch * np.array([-np.inf, *CUTS, np.inf]) - scores[..., None])
    classes = np.searchsorted(np.unique(STARS), STARS)[..., None]
    return np.log(np.take_along_axis(np.diff(below), classes, -1))[..., 0] * IS_STORED


def softmax_by_pair(scores, _):
    chances = special.softmax(scores, axis=1)
    return np.array([[stats.multinomial.logpmf(x, x.sum(), p)] for x, p in zip(COUNTS, chances, strict=True)])


def with_extra(name):
    def likelihood(u, v, x):
        extra = OF_COUNTS.sparse_rate(name)
        return pr.PoissonFactorization(u, v, extra=extra.weighted(x * (1 + extra.users)))

    return likelihood


BY_USER = 1 + np.arange(9)[:, None]
CASES = {
    "logistic": Case(OF_COUNTS, logistic(), logistic_by_pair),
    "dense weights": Case(
        OF_COUNTS, logistic(WEIGHTS[:1]), lambda s, x: WEIGHTS[:1] * logistic_by_pair(s, x)
    ),
    "sparse weights": Case(
        OF_COUNTS, logistic(SparseCounts.searchable(WEIGHTS)), lambda s, x: WEIGHTS * logistic_by_pair(s, x)
    ),
    "a function for weights": Case(
        OF_COUNTS,
        logistic(lambda users, items, values: (1 + users) * (1 + values)),
        lambda s, x: BY_USER * (1 + COUNTS) * logistic_by_pair(s, x),
    ),
    "a mask of ratings": Case(
        OF_STARS,
        lambda u, v, x: pr.Factorization(u, v, lambda s: dist.StudentT(4, s, x), True).mask(WEIGHTS > 0),
        lambda s, x: stats.t.logpdf(STARS, 4, s, x) * IS_STORED * (WEIGHTS > 0),
    ),
    "ordinal": Case(
        OF_STARS,
        lambda u, v, x: pr.Factorization(
            u, v, lambda s: dist.OrderedLogistic(s, x * CUTS), observed_only=True
        ),
        ordinal_by_pair,
    ),
    "gaussian": Case(
        OF_STARS, pr.GaussianFactorization, lambda s, x: stats.norm.logpdf(STARS, s, x**-0.5) * IS_STORED
    ),
    "confidence": Case(
        OF_COUNTS,
        lambda u, v, x: pr.GaussianFactorization(u, v, x, confidence=3),
        lambda s, x: stats.norm.logpdf(IS_STORED, s, (x * (1 + 3 * COUNTS)) ** -0.5),
    ),
    "softmax": Case(OF_COUNTS, lambda u, v, _: pr.SoftmaxFactorization(u, v), softmax_by_pair),
    "friends": Case(
        OF_COUNTS,
        with_extra("friends"),
        lambda s, x: stats.poisson.logpmf(COUNTS, s + x * BY_USER * FRIENDS @ COUNTS),
        is_signed=False,
    ),
    "a user's own row": Case(
        OF_COUNTS,
        with_extra("promoted"),
        lambda s, x: stats.poisson.logpmf(COUNTS, s + x * BY_USER * WEIGHTS),
        is_signed=False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_density_and_gradients_equal_the_dense_ones(name, monkeypatch):
    monkeypatch.setattr(sums, "_PAIRS_PER_BLOCK", 20)
    case = CASES[name]
    rng = np.random.default_rng(1)
    factors = [rng.normal(size=(rows, 3)) for rows in SHAPE]
    point = [x if case.is_signed else np.abs(x) for x in factors] + [np.array(0.7)]
    weights = np.linspace(0.5, 2, SHAPE[0], dtype=np.float32)

    def dense_density(theta, beta, extra):
        return case.by_pair(theta @ beta.T, extra).sum(1)

    @jax.jit
    def density_and_gradients(*point):
        by_user, pull_back = jax.vjp(lambda *x: case.likelihood(*x).log_prob(case.data.counts), *point)
        return by_user, pull_back(weights)

    by_user, gradients = density_and_gradients(*point)
    np.testing.assert_allclose(by_user, dense_density(*point), rtol=2e-4, atol=1e-4)
    for position, gradient in enumerate(gradients):
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        moved = point.copy()
        moved[position] = point[position] + nudge
        change = weights @ (dense_density(*moved) - dense_density(*point))
        assert np.sum(np.asarray(gradient) * nudge) == pytest.approx(change, rel=2e-3, abs=1e-10)


def test_the_mean_of_classes_is_on_the_scale_of_the_ratings():
    scores = np.linspace(-3, 3, 5)
    likelihood = CASES["ordinal"].likelihood(np.ones((1, 1)), np.ones((1, 1)), 1.0)
    chances = np.diff(special.expit(np.array([-np.inf, *CUTS, np.inf]) - scores[:, None]))
    means = jax.jit(lambda x: likelihood.pair_means(x, OF_STARS.counts.levels))(scores)
    np.testing.assert_allclose(means, chances @ np.unique(STARS), atol=1e-5)


def test_a_sparse_array_acts_as_the_dense_one():
    sparse = OF_COUNTS.user_arrays["promoted"]
    dense = np.random.default_rng(0).normal(size=(7, 2))

    @jax.jit
    def results():
        dropped = sparse.with_dropout(0.5, 1)
        entries = sparse.at(jnp.arange(9)[:, None], jnp.arange(7))
        return entries, sparse.T.toarray().T, sparse @ dense, dropped @ dense, dropped.toarray()

    entries, transposed_twice, product, dropped_product, dropped = jax.device_get(results())
    np.testing.assert_allclose([entries, transposed_twice], [WEIGHTS, WEIGHTS], rtol=1e-6)
    np.testing.assert_allclose(product, WEIGHTS @ dense, rtol=1e-4)
    np.testing.assert_allclose(dropped_product, dropped @ dense, rtol=1e-4)
    assert 0 < np.count_nonzero(dropped) < np.count_nonzero(WEIGHTS)
