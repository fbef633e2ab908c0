"""WMF, against dense float64 references."""

import numpy as np
import pytest
from numpyro.infer.util import log_density
from probrec.inference.engines import gaussian_engine
from support import points

from probrec.models import WMF
from probrec.models.gaussian.wmf_engine import OVERSHOOT


def test_wmf_solves_each_rows_ridge_regression(small):
    model = WMF(3, 0.5, 2.0, solver_steps=6)
    engine, counts = gaussian_engine(model, small), small.matrix.toarray()
    state = engine.advance(engine.init(np.random.default_rng(0)), 2)[0]
    before = points(engine.posterior(state))
    state, (log_joint,) = engine.advance(state, 1)
    theta, beta = (before[f"{side}_factors"].astype(float) for side in ("user", "item"))
    dense = -((1 + 2 * counts) * ((counts > 0) - theta @ beta.T) ** 2).sum() / 2
    dense += sum((np.log(0.5 / (2 * np.pi)) / 2 - 0.25 * x**2).sum() for x in (theta, beta))
    assert [log_joint, float(log_density(model, (small,), {}, before)[0])] == pytest.approx(
        [dense] * 2, rel=1e-5
    )
    solved = [
        np.linalg.solve(beta.T * (1 + 2 * row) @ beta + 0.5 * np.eye(3), beta.T * (1 + 2 * row) @ (row > 0))
        for row in counts
    ]
    np.testing.assert_allclose(
        points(engine.posterior(state))["user_factors"], theta + OVERSHOOT * (solved - theta), atol=1e-4
    )
