from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from support import count_compilations, points

import probrec as pr
from probrec.inference.options import FitOptions
from probrec.models import ConvMF
from probrec.models.gaussian.wmf_engine import improve
from probrec.serving.histories import Histories
from probrec.testing import planted

TRAIN, _ = planted(ratings=True)


@pytest.fixture(scope="module")
def fit():
    return pr.fit(ConvMF(factors=6), TRAIN)


@pytest.mark.parametrize("task", ["ratings", "lists"])
def test_the_solves_reach_the_mode_of_the_declaration(task):
    model = ConvMF(task=task, factors=4, filters=2, embedding=2, drop_rate=0).resolve(TRAIN)
    inputs = jax.device_put(model.inputs(TRAIN, FitOptions()))
    theta = np.random.default_rng(1).random((120, 4), np.float32)
    start = np.random.default_rng(0).standard_normal((60, 4)).astype(np.float32)

    def density(beta):
        sites = {"user_factors": theta, "item_factors": beta}
        log_joint, trace = log_density(handlers.seed(model, 0), (inputs,), {}, sites)
        return log_joint, trace["item_factors"]["fn"].base_dist.loc

    slopes_and_centres = pr.jit(jax.grad(density, has_aux=True))
    before, centres = slopes_and_centres(start)
    beta = jnp.array(start)
    tiles = inputs.values.by_item
    for _ in range(12):
        beta = improve(tiles, beta, theta, model.confidence, model.item_regularization, 4, centres).rows
    after, _ = slopes_and_centres(beta)
    assert np.abs(after).max() < 1e-4 * np.abs(before).max()


def test_new_items_are_rated_from_their_text(fit, tmp_path):
    fit.save(tmp_path / "model")
    larger = pr.load(tmp_path / "model").add_items({"tea": "green tea", "wine": "Red wine", "blank": ""})
    liked = larger.predict([("u0", "wine"), ("u1", "tea"), ("u3", "i59")])["prediction"]
    disliked = larger.predict([("u0", "tea"), ("u1", "wine")])["prediction"]
    assert liked.min() > disliked.max() + 0.5


def ridge_parts(fit, items, ratings):
    """Items × factors: what each rating adds to the user's factors, in float64."""
    sites = points(fit.posterior)
    mean, spread, _, _ = sites["ratings.scale"]
    design = sites["item_factors"][items].astype(float)
    precision = design.T @ design + fit.model.user_regularization * np.eye(design.shape[1])
    return (ratings[:, None] - mean) / spread * design @ np.linalg.inv(precision)


def test_a_new_user_is_the_ridge_regression_of_their_ratings(fit):
    history = TRAIN.matrix[[7]]
    sites = points(fit.posterior)
    mean, spread, _, _ = sites["ratings.scale"]
    theta = ridge_parts(fit, history.indices, history.data).sum(0)
    found = fit.fitted.result.fold_in(Histories.of(history)).scorer.scores(np.array([0]))[0]
    np.testing.assert_allclose(found, mean + spread * sites["item_factors"] @ theta, atol=1e-4)


def test_an_explanation_credits_each_rating_with_its_part_of_the_regression(fit):
    history = TRAIN.matrix[[7]]
    sites = points(fit.posterior)
    spread = sites["ratings.scale"][1]
    expected = spread * ridge_parts(fit, history.indices, history.data) @ sites["item_factors"][3]
    parts = fit.explain("u7", "i3").items.dropna(subset="item").set_index("item")["contribution"]
    np.testing.assert_allclose(parts[fit.items.ids[history.indices]], expected, atol=1e-5)


def test_an_update_solves_for_users_and_leaves_the_items(fit):
    rows = TRAIN.to_frame().head(3).assign(user="fresh")
    updated = fit.update(rows, refit=False)
    np.testing.assert_array_equal(updated.posterior["item_factors"].mean, fit.posterior["item_factors"].mean)
    expected = ridge_parts(fit, fit.items.indices(rows["item"]), rows["value"].to_numpy()).sum(0)
    np.testing.assert_allclose(updated.posterior["user_factors"].mean[0, -1], expected, atol=1e-5)


def test_a_second_fit_compiles_nothing(fit):
    other_values = replace(TRAIN, values=7 - TRAIN.values)
    with count_compilations() as compiled:
        pr.fit(ConvMF(factors=6, user_regularization=3), other_values, seed=1)
    assert compiled == []


def test_a_subclass_does_not_get_the_ridge_solves():
    @dataclass(frozen=True, kw_only=True)
    class Mine(ConvMF):
        pass

    with pytest.raises(pr.InputError, match="Mine has no engine"):
        pr.fit(Mine(), TRAIN)


def test_what_is_missing_is_named():
    with pytest.raises(pr.InputError, match="--text"):
        pr.fit(ConvMF(), replace(TRAIN, titles=None, features=None))
    with pytest.raises(pr.InputError, match="path of a file"):
        ConvMF(encoder=np.eye(3))
