"""LDA and pLSA, against dense float64 references and their declarations."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special
from support import count_compilations

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.models import LDA, PLSA
from probrec.models.declared.base import svi_engine
from probrec.models.topics.results import NO_PRIOR
from probrec.serving.abilities import abilities_of
from probrec.sparse.counts import dropout_scale
from probrec.sparse.csr import with_data


def first_elbo(engine):
    _, elbos = engine.advance(engine.init(np.random.default_rng(0)), 1)
    return float(elbos[0])


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize(
    ("model", "alpha", "eta", "log"),
    [(LDA(3, 0.4, 0.2), 0.4, 0.2, special.digamma), (PLSA(3), NO_PRIOR, NO_PRIOR, np.log)],
    ids=["lda", "plsa"],
)
def test_a_sweep_equals_the_dense_reference(small, model, alpha, eta, log, dropout):
    data = pr.Interactions.from_sparse(small.matrix / 2)
    engine = model.coordinate_ascent(data, dropout)
    state = engine.init(np.random.default_rng(0))
    mask = dropout_scale(*np.ogrid[:30, :40], dropout, np.uint32(state.mask_seed))
    counts = data.matrix.toarray() * np.asarray(mask)
    users = np.array(state.users, float)

    def counts_by_topic(items):
        logs = log(users)[:, None] + log(items) - log(items.sum(0))
        return counts[..., None] * special.softmax(logs, axis=2)

    new_items = eta + counts_by_topic(np.array(state.items, float)).sum(0)
    new_users = alpha + counts_by_topic(new_items).sum(1)
    after, _ = engine.advance(state, 1)
    np.testing.assert_allclose(after.items, new_items, rtol=1e-4)
    np.testing.assert_allclose(after.users, new_users, rtol=1e-4)


@pytest.mark.parametrize("model", [LDA(3), PLSA(3)], ids=["lda", "plsa"])
def test_the_elbo_rises_and_is_the_declared_one(small, model):
    (elbo,) = pr.fit(model, small, chains=1, steps=60).elbo
    assert np.diff(elbo).min() > -2e-3
    assert elbo[-1] - elbo[0] > 1
    declared = first_elbo(svi_engine(model, small, FitOptions()))
    assert first_elbo(model.coordinate_ascent(small)) == pytest.approx(declared, abs=0.1)


@pytest.mark.parametrize(
    ("first", "second"), [(LDA(3), LDA(3, 0.5, 0.3)), (PLSA(3), PLSA(3))], ids=["lda", "plsa"]
)
def test_a_second_fit_compiles_nothing(small, first, second):
    pr.fit(first, small, chains=1, steps=5)
    other_counts = pr.Interactions.from_sparse(with_data(small.matrix, small.matrix.data + 1))
    with count_compilations() as compiled:
        pr.fit(second, other_counts, chains=2, steps=12, seed=1)
    assert compiled == []


def test_svi_ranks_as_well_as_coordinate_ascent(shop):
    rivals = {method: (LDA(8), {"method": method}) for method in ("cavi", "svi")}
    ndcg = pr.compare(rivals, *shop, chains=1).table["ndcg@10"]
    assert ndcg["svi"] == pytest.approx(ndcg["cavi"], rel=0.04)


@pytest.mark.parametrize("method", ["cavi", "svi"])
def test_a_tiny_concentration_keeps_the_loss_and_its_gradients_finite(method):
    data = pr.Interactions.from_sparse(sp.random_array((30, 1000), density=0.02, rng=0).ceil())
    fit = pr.fit(LDA(3, alpha=1e-3, eta=1e-3), data, method=method, chains=1, steps=20)
    assert np.isfinite(fit.elbo[0]).all()
    assert np.isfinite(fit.posterior["topics"].concentration).all()


def test_lda_has_quick_updates_and_plsa_has_not():
    assert set(abilities_of(PLSA.result_kind)) == {"new users", "explanations", "intervals"}
    assert set(abilities_of(LDA.result_kind)) == {"new users", "quick updates", "explanations", "intervals"}


@pytest.mark.parametrize("parent", [LDA, PLSA])
def test_a_subclass_inherits_no_hand_written_engine(small, parent):
    @dataclass(frozen=True)
    class Changed(parent):
        pass

    with pytest.raises(pr.InputError, match="Fit a variant by 'svi'"):
        pr.fit(Changed(3), small, method="cavi")
