import numpy as np
import pytest
from numpyro.infer.autoguide import AutoNormal
from support import count_compilations
from variants import conjugate

import probrec as pr
from probrec.inference.loop import Stopping, run_chains
from probrec.inference.options import FitOptions
from probrec.models.declared.base import svi_engine
from probrec.models.declared.variants import Variant

FLAT_HPF = pr.models.HPF(2, hierarchical=False)
WITH_GRADIENT_SITE = Variant(lambda data: conjugate(data, k=2))
CASES = {
    "conjugate sites alone": (FLAT_HPF, FitOptions()),
    "gradients, dropout and minibatches": (WITH_GRADIENT_SITE, FitOptions(dropout=0.1, batch_size=8)),
    "your own guide": (FLAT_HPF, FitOptions(guide=AutoNormal)),
}


@pytest.mark.parametrize("case", CASES)
def test_further_windows_and_chains_compile_nothing(small, case):
    model, options = CASES[case]
    engine = svi_engine(model.resolve(small), small, options)
    first_rng, *further_rngs = np.random.default_rng(0).spawn(3)
    with count_compilations() as for_first_step:
        state, _ = engine.advance(engine.init(first_rng), 1)
        engine.posterior(state)
    with count_compilations() as for_the_rest:
        stopping = Stopping(steps=2 * engine.window + 3, tolerance=0.0)
        run_chains(engine, further_rngs, stopping, shows_bar=False)
    assert for_first_step
    assert for_the_rest == []


def test_a_guide_that_is_no_function_is_refused(small):
    with pytest.raises(pr.InputError, match="must be an autoguide, its class or a function"):
        pr.fit(FLAT_HPF, small, guide="AutoNormal")
