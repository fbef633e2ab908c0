"""BPR's new users and updates, against sums over every pair of a used and an unused item."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_expit

from probrec.models.gaussian.bpr_results import bpr_result
from probrec.serving.abilities import Change
from probrec.serving.histories import Histories
from probrec.serving.posterior import Point

PRECISION = 0.7


@pytest.fixture(scope="module")
def world():
    """Two chains of factors, and the items that the users of the first have used."""
    rng = np.random.default_rng(0)
    users = rng.normal(0, 0.8, (2, 60, 3)).astype(np.float32)
    items = rng.normal(0, 0.8, (2, 80, 3)).astype(np.float32)
    is_used = users[0] @ items[0].T + rng.logistic(size=(60, 80)) > 2.5
    is_used[-1, -1] = True
    return users, items, is_used


def result_of(users, items):
    return bpr_result({"user_factors": Point(users), "item_factors": Point(items)}, PRECISION)


def rows_of(is_used):
    return sp.csr_array(is_used.astype(np.float32))


def folded(result, is_used):
    return result.fold_in(Histories.of(rows_of(is_used))).posterior["user_factors"].mean


def gaps_of(items, is_used):
    """Used items × unused items × factors."""
    return items[is_used, None].astype(float) - items[~is_used]


@pytest.mark.parametrize("chain", [0, 1])
def test_a_new_user_goes_as_far_as_is_best_in_newtons_direction(world, chain):
    users, items, is_used = world
    found = folded(result_of(users, items), is_used[:5])[chain]
    for factors, row in zip(found, is_used, strict=False):
        gaps = gaps_of(items[chain], row)
        hessian = np.einsum("ijk,ijl->kl", gaps, gaps) / gaps.shape[1] / 4 + PRECISION * np.eye(3)
        direction = np.linalg.solve(hessian, gaps.mean(1).sum(0) / 2)
        length = factors @ direction / (direction @ direction)
        np.testing.assert_allclose(factors, length * direction, atol=1e-5)

        def loss(length, gaps=gaps, direction=direction):
            theta = length * direction
            return PRECISION * theta @ theta / 2 - log_expit(gaps @ theta).mean(1).sum()

        assert length == pytest.approx(minimize_scalar(loss).x, rel=0.05)


def test_a_history_gives_the_same_factors_alone_and_among_others(world):
    users, items, is_used = world
    result = result_of(users, items)
    with_no_pairs = np.vstack([is_used, np.zeros(80, bool), np.ones(80, bool)])
    together = folded(result, with_no_pairs)
    for user in (0, 7, -2, -1):
        np.testing.assert_allclose(folded(result, with_no_pairs[[user]])[:, 0], together[:, user], atol=1e-6)
    assert not together[:, -2:].any()


def test_an_update_solves_new_users_and_items_and_keeps_the_rest(world):
    users, items, is_used = world
    old = is_used.copy()
    old[-1] = False
    old[:, -1] = False
    change = Change(rows_of(old), rows_of(is_used), rows_of(is_used & ~old))
    updated = result_of(users[:1, :-1], items[:1, :-1]).update(change)
    theta = updated.posterior["user_factors"].mean[0]
    beta = updated.posterior["item_factors"].mean[0]

    is_unchanged = (old == is_used).all(1)
    np.testing.assert_array_equal(theta[is_unchanged], users[0, is_unchanged])
    np.testing.assert_array_equal(beta[:-1], items[0, :-1])
    np.testing.assert_allclose(theta[-1], folded(updated, is_used[-1:])[0, 0], atol=1e-6)

    def loss(new_item):
        all_items = np.vstack([beta[:-1], new_item])
        by_user = [
            log_expit(gaps_of(all_items, row) @ user).mean(1).sum()
            for user, row in zip(theta, is_used, strict=True)
        ]
        return PRECISION * new_item @ new_item / 2 - sum(by_user)

    best = minimize(loss, np.zeros(3), tol=1e-2).x
    length, best_length = np.linalg.norm([beta[-1], best], axis=1)
    assert beta[-1] @ best > 0.98 * length * best_length
    assert 0.65 < length / best_length < 1  # it takes scores to have no spread, which makes it cautious
