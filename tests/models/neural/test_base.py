"""What the neural models share, tried on the one that compiles fastest."""

from dataclasses import dataclass, field, replace

import numpy as np
import numpyro
import optax
import pytest
import scipy.sparse as sp
from support import count_compilations

import probrec as pr
from probrec.models import SkipGram
from probrec.testing import planted

TRAIN, _ = planted()
MODEL = SkipGram(dimensions=4)


def vectors(fit):
    return fit.posterior["item_factors"].mean


@pytest.fixture(scope="module")
def fit():
    return pr.fit(MODEL, TRAIN, steps=2)


def test_a_second_fit_compiles_nothing(fit):
    other_items = pr.Interactions.from_sparse(sp.csr_array(TRAIN.matrix[:, ::-1]))
    with count_compilations() as compiled:
        second = pr.fit(replace(MODEL), other_items, steps=2, seed=1, chains=2)
    assert compiled == []
    assert not np.allclose(vectors(second)[0], vectors(fit)[0])


def test_numpyro_and_optax_optimisers_take_the_same_steps():
    of_numpyro = pr.fit(MODEL, TRAIN, steps=2, optimizer=numpyro.optim.SGD(1e-5))
    of_optax = pr.fit(MODEL, TRAIN, steps=2, optimizer=optax.sgd(1e-5))
    np.testing.assert_allclose(vectors(of_numpyro), vectors(of_optax), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout": 0.1}, "takes no dropout. Its dropout is the setting drop_rate"),
        ({"guide": numpyro.infer.autoguide.AutoNormal}, "takes no guide"),
        ({"method": "nuts"}, "is fitted by 'svi'"),
        ({"optimizer": "adm"}, "adam"),
    ],
)
def test_what_the_engine_does_not_take_is_refused(options, message):
    with pytest.raises(pr.InputError, match=message):
        pr.fit(MODEL, TRAIN, **options)


def test_a_subclass_with_only_more_settings_is_the_same_fit_and_serves_new_users(fit):
    @dataclass(frozen=True, kw_only=True)
    class Tagged(SkipGram):
        tags: list = field(default_factory=list)  # so it cannot be hashed

    tagged = pr.fit(Tagged(dimensions=4), TRAIN, steps=2)
    assert tagged.recommend(history=["i1"]).equals(fit.recommend(history=["i1"]))


def test_a_subclass_with_its_own_scores_serves_no_new_users():
    class OneEmbedding(SkipGram):
        def summarise(self, module, inputs):
            return {"item_factors": module.vectors.embedding[...]}

    fit = pr.fit(OneEmbedding(dimensions=4), TRAIN, steps=2)
    assert len(fit.recommend("u1", 3)) == 3
    with pytest.raises(pr.InputError, match="cannot serve a new user"):
        fit.recommend(history=["i1"])
