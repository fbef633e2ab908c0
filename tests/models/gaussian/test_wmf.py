"""WMF, against dense float64 references."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from numpyro.infer.util import log_density
from scipy import stats
from support import count_compilations, points

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.models import WMF
from probrec.models.engines import choose_engine
from probrec.models.gaussian.wmf_engine import OVERSHOOT, WMFAscent
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.sparse.csr import with_data

PRECISION = 0.5
CONFIDENCE = 2.0
NOISE_PRECISION = 3.0
MODEL = WMF(3, PRECISION, CONFIDENCE, solver_steps=6, precision=NOISE_PRECISION)


@pytest.fixture(scope="module")
def fit(small):
    return pr.fit(MODEL, small, steps=3, chains=2, bulk=np.inf)


def hat_matrix(counts, other):
    """Factors × columns: what maps one row's 0s and 1s to its best factors."""
    other = other.astype(float)
    weighted = other.T * (1 + CONFIDENCE * counts)
    return np.linalg.solve(weighted @ other + PRECISION * np.eye(3), weighted)


def best_rows(counts, other):
    return np.array([hat_matrix(row, other) @ (row > 0) for row in counts])


def dense_log_joint(counts, theta, beta):
    scales = (NOISE_PRECISION * (1 + CONFIDENCE * counts)) ** -0.5
    factors = np.vstack([theta, beta]).astype(float)
    log_prior = stats.norm.logpdf(factors, 0, (NOISE_PRECISION * PRECISION) ** -0.5).sum()
    return log_prior + stats.norm.logpdf(counts > 0, theta.astype(float) @ beta.T, scales).sum()


def test_a_step_solves_each_rows_ridge_regression(small):
    counts = small.matrix.toarray()
    engine = WMFAscent(MODEL.settings_for(small), small)
    state, _ = engine.advance(engine.init(np.random.default_rng(0)), 2)
    before = points(engine.posterior(state))
    state, (log_joint,) = engine.advance(state, 1)
    after = points(engine.posterior(state))

    theta = before["user_factors"]
    beta = before["item_factors"]
    expected = dense_log_joint(counts, theta, beta)
    declared, _ = log_density(MODEL, (small,), {}, before)
    assert log_joint == pytest.approx(expected, rel=1e-5)
    assert float(declared) == pytest.approx(expected, rel=1e-5)
    overshot = theta + OVERSHOOT * (best_rows(counts, beta) - theta)
    np.testing.assert_allclose(after["user_factors"], overshot, atol=1e-4)


@pytest.mark.parametrize("users", [[1], [0, 1, 4, 9]], ids=["one", "several, and one with no items"])
def test_new_users_get_the_exact_solution(small, fit, users):
    rows = small.matrix[users]
    folded = fit.fitted.result.fold_in(Histories.of(rows))
    betas = fit.posterior["item_factors"].mean
    thetas = np.array([best_rows(rows.toarray(), beta) for beta in betas])
    np.testing.assert_allclose(folded.posterior["user_factors"].mean, thetas, atol=1e-4)
    scores = folded.scorer.scores(np.arange(len(users)))
    np.testing.assert_allclose(scores, (thetas @ betas.mT).mean(0), atol=1e-4)


def test_an_explanation_gives_each_items_term_of_the_solution(small, fit):
    user = 2
    item = 5
    counts = small.matrix.toarray()[user]
    by_chain = [beta[item] @ hat_matrix(counts, beta) for beta in fit.posterior["item_factors"].mean]
    parts = fit.explain(user, item).items.dropna(subset="item").sort_values("item")
    np.testing.assert_allclose(parts["contribution"], np.mean(by_chain, axis=0)[counts > 0], atol=1e-5)


def test_an_update_solves_the_changed_users_and_then_the_changed_items(small, fit):
    old = np.pad(small.matrix.toarray(), (0, 1))
    merged = old.copy()
    merged[-1, [0, 3, -1]] = 2  # a new user, with two known items and a new one
    change = Change(*(sp.csr_array(matrix) for matrix in (old, merged, merged - old)))
    updated = points(fit.fitted.result.update(change).posterior)

    before = points(fit.posterior)
    beta = np.pad(before["item_factors"], ((0, 1), (0, 0)))
    theta = np.vstack([before["user_factors"], best_rows(merged[-1:], beta)])
    np.testing.assert_allclose(updated["user_factors"], theta, atol=1e-4)
    np.testing.assert_allclose(updated["item_factors"][-1:], best_rows(merged.T[-1:], theta), atol=1e-4)
    np.testing.assert_array_equal(updated["item_factors"][4:-1], before["item_factors"][4:])


def test_other_values_and_settings_compile_nothing_new(small, fit):
    doubled = pr.Interactions.from_sparse(with_data(small.matrix, 2 * small.matrix.data))
    with count_compilations() as compiled:
        pr.fit(WMF(3, 2, 1), doubled, steps=7, seed=1)
    assert compiled == []


def test_a_subclass_and_dropout_go_to_svi(small):
    @dataclass(frozen=True)
    class Changed(WMF):
        pass

    assert pr.fit(MODEL, small, steps=1, method="cavi").training.method == "als"
    assert choose_engine(Changed(), FitOptions()).method == "svi"
    assert choose_engine(MODEL, FitOptions(dropout=0.1)).method == "svi"
    with pytest.raises(pr.InputError, match="It is fitted by 'svi' or 'nuts'"):
        pr.fit(Changed(), small, method="als")
