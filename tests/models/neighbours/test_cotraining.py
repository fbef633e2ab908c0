import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.models import Bias, CoTrain, CoTrainHybrid, ItemKNN, UserKNN

RNG = np.random.default_rng(1)
RATINGS = np.where(RNG.random((14, 11)) < 0.45, 1 + 4 * RNG.random((14, 11)), np.nan)
FEATURES, ATTRIBUTES = RNG.random((11, 4)) < 0.5, RNG.random((14, 3)) < 0.5


@pytest.fixture(scope="module")
def data():
    items, users = (pd.DataFrame(x).add_prefix("label") for x in (FEATURES, ATTRIBUTES))
    found = pr.Interactions.from_sparse(np.nan_to_num(RATINGS), feedback="ratings")
    found = found.with_items(items.assign(item=items.index), features=list(items))
    return found.with_users(users.assign(user=users.index))


def half_round(table, labels, is_centred):
    """The thesis's view, with γ = 3, β = 0.5, γ₂ = 2 and θ = 2."""
    means, result = np.nanmean(table, 1), table.copy()
    profiles = np.full((len(table), 0 if labels is None else labels.shape[1]), np.nan)
    for u, s in np.ndindex(profiles.shape):
        if len(values := table[u][labels[:, s] & ~np.isnan(table[u])]):
            profiles[u, s] = values.sum() / max(len(values), 2)
    centred = table - means[:, None]
    wide = centred if labels is None else np.hstack([centred, profiles - np.nanmean(profiles, 1)[:, None]])
    for u, x in np.argwhere(np.isnan(table)):
        total = weight = 0
        for v in np.flatnonzero(~np.isnan(table[:, x])):
            shared = ~np.isnan(wide[u] + wide[v])
            if shared[: table.shape[1]].sum() < 3 or (
                labels is not None and shared[table.shape[1] :].sum() < 2
            ):
                continue
            a, b = wide[u, shared], wide[v, shared]
            if (s := a @ b / np.sqrt((a @ a) * (b @ b))) > 0.5:
                total, weight = total + s * (centred if is_centred else table)[v, x], weight + s
        if weight:
            result[u, x] = np.clip(
                is_centred * means[u] + total / weight, np.nanmin(RATINGS), np.nanmax(RATINGS)
            )
    return result


@pytest.mark.parametrize("order", ["user-item", "item-user"])
@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize("rows_a_block", [4, 100])
def test_cotraining_equals_plain_loops(data, order, is_hybrid, rows_a_block, monkeypatch):
    monkeypatch.setattr("probrec.models.neighbours.cotraining_engine._ROWS_A_BLOCK", rows_a_block)
    table = RATINGS
    for view in order.split("-") * 10:
        if view == "user":
            table = half_round(table, FEATURES if is_hybrid else None, True)
        else:
            table = half_round(table.T, ATTRIBUTES if is_hybrid else None, False).T
    settings = {"order": order, "rule": "thesis", "overlap": 3, "threshold": 0.5}
    fit = pr.fit(
        CoTrainHybrid(**settings, feature_overlap=2, profile_count=2) if is_hybrid else CoTrain(**settings),
        data,
    )
    fallback = pr.fit(Bias(), data).scorer.scores(np.arange(len(table)))
    np.testing.assert_allclose(fit.scorer.table, np.where(np.isnan(table), fallback, table), atol=1e-3)
    np.testing.assert_array_equal(fit.scorer.covers(*np.indices(table.shape)), ~np.isnan(table))
    assert np.isnan(table).sum() < np.isnan(RATINGS).sum() / 2


def test_no_known_rating_is_overwritten(data):
    np.testing.assert_array_equal(pr.fit(CoTrainHybrid(), data).predict(data)["prediction"], data.values)


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(pr.InputError, match="limit of 1,000,000,000 cells"):
        pr.fit(CoTrain(), pr.Interactions.from_sparse(sp.diags_array(np.arange(40_000.0))))


@pytest.mark.parametrize("using", ["features", "both"])
def test_hybrid_baselines_correlate_profiles(data, using):
    table, means = pd.DataFrame(RATINGS), np.nanmean(RATINGS, 1)
    counts = table.notna() @ FEATURES.astype(float)
    profiles = ((table.fillna(0) @ FEATURES + 2 * means[:, None]) / (counts + 2)).where(counts > 0)
    weights = (
        (profiles if using == "features" else pd.concat([table, profiles], axis=1))
        .T.corr()
        .fillna(0)
        .clip(lower=0)
    )
    offsets = weights @ table.sub(means, axis=0).fillna(0) / (weights @ table.notna().astype(float) + 1e-12)
    expected = offsets.add(means, axis=0).clip(data.values.min(), data.values.max()).to_numpy()
    found = pr.fit(UserKNN(shrinkage=0, using=using), data).scorer.predict(*np.isnan(RATINGS).nonzero())
    np.testing.assert_allclose(found, expected[np.isnan(RATINGS)], atol=2e-3)
    with pytest.raises(pr.InputError, match="user attributes"):
        pr.fit(ItemKNN(using=using), pr.Interactions.from_sparse(data.matrix))


def test_given_n_reveals_exactly_n_items():
    data = pr.datasets.shop(100)
    train, test = pr.given_n(data, 5, test_users=20, train_users=50)
    tested = np.unique(test.user_index)
    assert (len(tested), len(np.unique(train.user_index))) == (20, 70)
    assert (np.diff(train.matrix.indptr)[tested] == 5).all()
    assert not np.isin(test.pair_keys(), train.pair_keys()).any()
    assert sum(map(len, pr.given_n(data, 5))) == len(data)
    with pytest.raises(pr.InputError, match="Cannot draw"):
        pr.given_n(data, 5, test_users=60, train_users=50)


def test_cotraining_beats_one_pass_on_ml_100k(public):
    found = pr.compare(
        [UserKNN(), ItemKNN(), CoTrain()],
        public("ml-100k"),
        given=10,
        test_users=200,
        train_users=600,
        metrics="mae",
    )
    assert 0.7 < found.table["mae"]["cotrain"] == found.table["mae"].min() < 0.8
