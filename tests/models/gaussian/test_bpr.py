"""BPR, against dense references and its declaration."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from support import points

import probrec as pr
from probrec.models import BPR
from probrec.sparse import pairs


def test_bpr_draws_unused_items_evenly_and_has_the_dense_gradient(small):
    used = small.matrix.toarray() > 0
    unused = pairs.Unused.of(small.matrix)
    shares = (
        np.array(
            [np.bincount(row, minlength=40) for row in np.asarray(unused.draw(jax.random.key(0), 20_000))]
        )
        / 20_000
    )
    np.testing.assert_allclose(shares, ~used / (~used).sum(1, keepdims=True), rtol=0.2)

    rivals, factors = (
        unused.draw(jax.random.key(1), 4),
        [np.random.default_rng(n).normal(size=(n, 3)) for n in (30, 40)],
    )

    def dense(theta, beta):
        scores = theta @ beta.T
        return (
            used
            * jax.nn.log_sigmoid(scores[..., None] - scores[np.arange(30)[:, None], rivals][:, None]).mean(-1)
        ).sum()

    ours, reference = (
        jax.jit(jax.value_and_grad(f, (0, 1)))(*factors)
        for f in (lambda *x: pairs.preference_sum(small.counts, rivals, *x), dense)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, reference)


def test_bprs_trace_is_the_declared_log_density(shop):
    fit = pr.fit(BPR(4), shop[0], steps=30)
    declared = log_density(handlers.seed(BPR(4), 0), (shop[0],), {}, points(fit.posterior))[0]
    assert float(declared) == pytest.approx(fit.elbo[0][-1], abs=0.03 * len(shop[0]))
