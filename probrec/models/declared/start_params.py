"""A good start for a NumPyro SVI loop of your own."""

import jax
import numpy as np

from probrec.data.interactions import Interactions
from probrec.inference.options import FitOptions
from probrec.inference.svi.analysis import ModelAnalysis
from probrec.inference.svi.engine import ConjugateSVI
from probrec.models.declared.variants import Declaration


def start_params(model: Declaration, data: Interactions, seed: int = 0) -> dict[str, jax.Array]:
    """`init_params` for your own SVI with `AutoConjugate`. From noise it settles in a poor optimum."""
    engine = ConjugateSVI(ModelAnalysis(model, data), FitOptions())
    (rng,) = np.random.default_rng(seed).spawn(1)
    return engine.params(engine.init(rng))
