import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.inference.svi.networks import blank_weights
from probrec.inference.weights import weights_from
from probrec.models import NeuMF
from probrec.models.gaussian.scale import Scale
from probrec.models.neural.layers import NETWORK_SITE
from probrec.testing import planted

TRAIN, TEST = planted(ratings=True)
MODEL = NeuMF(task="ratings", activation="sigmoid", drop_rate=0, width=8, factors=3)


@pytest.fixture(scope="module")
def fit():
    return pr.fit(MODEL, TRAIN, steps=5, chains=2, validation=TEST)


def test_the_scorer_is_the_network_of_the_declaration(fit):
    inputs = MODEL.inputs(TRAIN, FitOptions())

    @jax.jit
    def declared_means(weights, inputs):
        model = handlers.substitute(MODEL, {NETWORK_SITE: weights})
        return handlers.trace(model).get_trace(inputs, jnp.arange(50))["ratings"]["fn"].loc

    blank = blank_weights(MODEL, inputs)
    chains = [weights_from(fit.posterior, NETWORK_SITE, blank, chain) for chain in range(2)]
    standard = np.mean([declared_means(weights, inputs) for weights in chains], axis=0)
    scale = Scale.of(TRAIN.matrix.data, centred=True)
    found = fit.scorer.predict(inputs.users[:50], inputs.items[:50])
    np.testing.assert_allclose(found, scale.mean + scale.spread * standard, atol=1e-4)


def test_the_note_counts_the_weights_and_the_products(fit):
    embeddings = (120 + 60) * (8 + 3 + 1)
    kernels = 8 * 4 + 4 * 2 + 2 * 1
    biases = 4 + 2 + 1
    note = f"{embeddings + kernels + biases:,} weights, {2 * (kernels + 3)} FLOPs a pair"
    assert fit.training.notes[-1] == note
