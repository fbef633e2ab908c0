"""The engines of PFEP and CTMP, against their declarations."""

import numpy as np
import pytest

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.models import CTMP, PFEP
from probrec.models.declared.base import svi_engine

K = 3
VECTORS = np.random.default_rng(1).normal(size=(39, K))


@pytest.fixture(scope="module")
def data(small):
    return small.without_unused_items().with_words(np.random.default_rng(0).poisson(0.6, (39, 12)))


def first_elbo(engine):
    _, elbos = engine.advance(engine.init(np.random.default_rng(0)), 1)
    return float(elbos[0])


@pytest.mark.parametrize(
    "model",
    [PFEP(K, encoder=VECTORS, words=True), PFEP(K, prior="normal"), CTMP(K, alpha=1.5)],
    ids=["pfep", "pfep-normal", "ctmp"],
)
def test_the_elbo_is_that_of_the_declared_model(data, model):
    model = model.resolve(data)
    prepared = model.prepare(data)
    declared = first_elbo(svi_engine(model, prepared, FitOptions()))
    assert first_elbo(model.coordinate_ascent(prepared)) == pytest.approx(declared, abs=0.1)


@pytest.mark.parametrize(
    "model",
    [
        PFEP(K),
        PFEP(K, prior="normal", strength=0.01, mean_user_rate=0.3),
        CTMP(K, ope_steps=50, warm_start=False),
    ],
    ids=["pfep", "pfep-normal", "ctmp"],
)
def test_dropout_keeps_the_totals_and_vanishes_at_zero(data, model):
    plain = pr.fit(model, data, chains=1, steps=5)
    barely_masked = pr.fit(model, data, chains=1, steps=5, dropout=1e-12)
    np.testing.assert_allclose(barely_masked.scorer.user_factors, plain.scorer.user_factors, rtol=0.02)
    masked = pr.fit(model, data, chains=1, steps=100, dropout=0.3)
    assert masked.scorer.item_profiles().sum() == pytest.approx(data.total, rel=0.03)
