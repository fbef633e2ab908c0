"""LDA and pLSA, against dense float64 references and their declarations."""

import numpy as np
import pytest
import scipy.sparse as sp
from probrec.inference.engines import choose_engine
from scipy import special

import probrec as pr
from probrec.models import LDA, PLSA
from probrec.sparse.counts import dropout_scale


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize("model", [LDA(3, 0.4, 0.2), PLSA(3)])
def test_a_topic_sweep_equals_the_dense_reference(small, model, dropout):
    data = pr.Interactions.from_sparse(small.matrix / 2)
    engine = choose_engine(model, data, "cavi", dropout)
    state = engine.init(np.random.default_rng(0))
    counts = data.matrix.toarray() * np.asarray(
        dropout_scale(*np.ogrid[:30, :40], dropout, np.uint32(state.mask_seed))
    )
    users, items, log = (
        np.array(state.users, float),
        np.array(state.items, float),
        np.log if model.name == "plsa" else special.digamma,
    )

    def shared_out(items):
        return counts[..., None] * special.softmax(
            log(users)[:, None] + log(items) - log(items.sum(0)), axis=2
        )

    items = getattr(model, "eta", 1e-8) + shared_out(items).sum(0)
    after = engine.advance(state, 1)[0]
    np.testing.assert_allclose(after.items, items, rtol=1e-4)
    np.testing.assert_allclose(
        after.users, getattr(model, "alpha", 1e-8) + shared_out(items).sum(1), rtol=1e-4
    )


@pytest.mark.parametrize("model", [LDA(3), PLSA(3)])
def test_the_topic_elbo_rises_and_is_the_declared_one(small, model):
    (elbo,) = pr.fit(model, small, chains=1, steps=60).elbo
    assert np.diff(elbo).min() > -2e-3 < 1 < elbo[-1] - elbo[0]
    engines = (choose_engine(model, small, method, 0.0) for method in ("cavi", "svi"))
    ours, declared = (float(e.advance(e.init(np.random.default_rng(0)), 1)[1][0]) for e in engines)
    assert ours == pytest.approx(declared, abs=0.1)


def test_lda_by_svi_ranks_as_well(shop):
    found = pr.compare({m: (LDA(8), {"method": m}) for m in ("cavi", "svi")}, *shop, chains=1).table[
        "ndcg@10"
    ]
    assert found["svi"] == pytest.approx(found["cavi"], rel=0.04)


def test_a_tiny_concentration_keeps_the_loss_and_its_gradients_finite():
    data = pr.Interactions.from_sparse(sp.random_array((30, 1000), density=0.02, rng=0).ceil())
    model = LDA(3, alpha=1e-3, eta=1e-3)
    for method in ("cavi", "svi"):
        fit = pr.fit(model, data, method=method, chains=1, steps=20)
        assert np.isfinite([*fit.elbo[0], *fit.posterior["topics"].concentration.ravel()]).all()
