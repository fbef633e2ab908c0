"""Every model of the zoo, and a variant, under the contract that we ship."""

from functools import partial

import numpy as np
import pytest
import variants
from support import NETWORKS, cases

import probrec as pr
from probrec.serving.abilities import abilities_of
from probrec.testing import Contract

CASES = {name: (model(), {}) for name, model in pr.models.MODELS.items()}
CASES["auto"] = pr.models.Auto(members="ease,item-knn"), {}
CASES["bias"] = pr.models.Bias(50), {}
CASES["pmf"] = pr.models.MF(4, bayesian=False, biases=False, regularization=1), {}
CASES["convmf"] = pr.models.ConvMF(factors=6, filters=4, embedding=4), {"steps": 10}
CASES["text-autoencoder"] = pr.models.TextAutoencoder(width=32), {"steps": 30}
CASES["bernoulli"] = pr.models.HPF(likelihood="bernoulli"), {"chains": 2}
CASES["function"] = partial(variants.conjugate, k=6), {"chains": 2}


@pytest.mark.parametrize("case", cases(CASES, slow=(*NETWORKS, "bernoulli")))
def test_the_contract(case):
    class Suite(Contract):
        model, options = CASES[case]
        personal = case not in ("popular", "bias")

    Suite.check()
    if type(Suite.model) is pr.models.MODELS.get(case):
        assert Suite.fitted().abilities == abilities_of(Suite.model.result_kind, type(Suite.model))


def test_the_contract_catches_a_model_that_learns_no_tastes():
    class Suite(Contract):
        model = pr.models.Popular()

    with pytest.raises(AssertionError, match="popularity"):
        Suite().test_it_finds_planted_tastes()


@pytest.mark.parametrize("name", ["ctmp", "lda", "wmf", "mf"])
def test_more_factors_than_rows_stay_finite(name):
    data = pr.Interactions.from_sparse(np.diag(np.arange(1, 11))).with_items(
        {n: f"w{n % 3}" for n in range(10)}
    )
    lists = pr.fit(pr.models.MODELS[name](factors=15), data, chains=1).recommend()
    assert len(lists) == 90
    assert np.isfinite(lists["score"]).all()
