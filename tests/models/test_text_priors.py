"""The engines of PFEP and CTMP, against their declarations."""

import numpy as np
import pytest
from probrec.inference.engines import choose_engine

import probrec as pr
from probrec.models import CTMP, PFEP

K = 3
VECTORS = np.random.default_rng(1).normal(size=(39, K))
WITH_VECTORS = {"encoder": VECTORS, "words": True}


@pytest.fixture(scope="module")
def data(small):
    return small.without_unused_items().with_words(np.random.default_rng(0).poisson(0.6, (39, 12)))


def started(model, data, dropout=0.0):
    model = model.resolve(data)
    engine = choose_engine(model, model.prepare(data), "cavi", dropout)
    return model, engine, engine.init(np.random.default_rng(0))


@pytest.mark.parametrize("model", [PFEP(K, **WITH_VECTORS), PFEP(K, prior="normal"), CTMP(K, alpha=1.5)])
def test_the_elbo_is_that_of_the_declared_model(data, model):
    model, engine, state = started(model, data)
    svi = choose_engine(model, model.prepare(data), "svi", 0.0)
    declared = svi.advance(svi.init(np.random.default_rng(0)), 1)[1][0]
    assert float(engine.advance(state, 1)[1][0]) == pytest.approx(float(declared), abs=0.1)


@pytest.mark.parametrize(
    "model",
    [
        PFEP(K),
        PFEP(K, prior="normal", strength=0.01, mean_user_rate=0.3),
        CTMP(K, ope_steps=50, warm_start=False),
    ],
)
def test_dropout_keeps_the_totals_and_vanishes_at_zero(data, model):
    plain, none, some = (
        pr.fit(model, data, chains=1, steps=steps, dropout=rate)
        for rate, steps in ((0, 5), (1e-12, 5), (0.3, 100))
    )
    np.testing.assert_allclose(none.scorer.user_factors, plain.scorer.user_factors, rtol=0.02)
    assert some.scorer.item_profiles().sum() == pytest.approx(data.total, rel=0.03)
