"""Co-training, against the thesis's algorithm in plain loops."""

import numpy as np
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.models import Bias, CoTrain, CoTrainHybrid, ItemKNN, UserKNN
from probrec.models.neighbours import cotraining_view

OVERLAP = 3
THRESHOLD = 0.5
FEATURE_OVERLAP = 2
PROFILE_COUNT = 2


def centred_profiles(table, features):
    profiles = np.full((len(table), features.shape[1]), np.nan)
    for row, feature in np.ndindex(profiles.shape):
        values = table[row][features[:, feature] & ~np.isnan(table[row])]
        if len(values):
            profiles[row, feature] = values.sum() / max(len(values), PROFILE_COUNT)
    return profiles - np.nanmean(profiles, 1)[:, None]


def similarity(first, second, n_columns):
    """Of two centred rows, whose profiles follow their `n_columns` ratings. It is 0 for no neighbours."""
    is_shared = ~np.isnan(first + second)
    has_profiles = len(first) > n_columns
    if is_shared[:n_columns].sum() < OVERLAP:
        return 0
    if has_profiles and is_shared[n_columns:].sum() < FEATURE_OVERLAP:
        return 0
    first = first[is_shared]
    second = second[is_shared]
    correlation = first @ second / np.sqrt((first @ first) * (second @ second))
    return correlation if correlation > THRESHOLD else 0


def half_round(table, features, bounds, is_centred):
    """The table after one view has labelled it."""
    means = np.nanmean(table, 1)
    centred = table - means[:, None]
    compared = centred if features is None else np.hstack([centred, centred_profiles(table, features)])
    labelled = table.copy()
    for row, column in np.argwhere(np.isnan(table)):
        others = np.flatnonzero(~np.isnan(table[:, column]))
        weights = [similarity(compared[row], compared[other], table.shape[1]) for other in others]
        if not any(weights):
            continue
        if is_centred:
            label = means[row] + np.average(centred[others, column], weights=weights)
        else:
            label = np.average(table[others, column], weights=weights)
        labelled[row, column] = np.clip(label, *bounds)
    return labelled


@pytest.mark.parametrize("order", ["user-item", "item-user"])
@pytest.mark.parametrize("is_hybrid", [False, True])
@pytest.mark.parametrize("rows_per_block", [4, 100])
def test_cotraining_equals_plain_loops(labelled, order, is_hybrid, rows_per_block, monkeypatch):
    monkeypatch.setattr(cotraining_view, "_MAX_ROWS_PER_BLOCK", rows_per_block)
    table = labelled.ratings
    bounds = np.nanmin(table), np.nanmax(table)
    features = labelled.features if is_hybrid else None
    attributes = labelled.attributes if is_hybrid else None
    for view in order.split("-") * 10:
        if view == "user":
            table = half_round(table, features, bounds, is_centred=True)
        else:
            table = half_round(table.T, attributes, bounds, is_centred=False).T
    is_empty = np.isnan(table)
    assert is_empty.sum() < np.isnan(labelled.ratings).sum() / 2

    settings = {"order": order, "rule": "thesis", "overlap": OVERLAP, "threshold": THRESHOLD}
    if is_hybrid:
        model = CoTrainHybrid(**settings, feature_overlap=FEATURE_OVERLAP, profile_count=PROFILE_COUNT)
    else:
        model = CoTrain(**settings)
    scorer = pr.fit(model, labelled.data).scorer
    fallback = pr.fit(Bias(), labelled.data).scorer.scores(np.arange(len(table)))
    np.testing.assert_allclose(scorer.table, np.where(is_empty, fallback, table), atol=1e-3)
    np.testing.assert_array_equal(scorer.covers(*np.indices(table.shape)), ~is_empty)


def test_no_known_rating_is_overwritten(labelled):
    data = labelled.data
    np.testing.assert_array_equal(pr.fit(CoTrainHybrid(), data).predict(data)["prediction"], data.values)


def test_a_table_past_the_limit_is_refused():
    with pytest.raises(pr.InputError, match="limit of 1,000,000,000 cells"):
        pr.fit(CoTrain(), pr.Interactions.from_sparse(sp.diags_array(np.arange(40_000.0))))


@pytest.mark.slow
def test_cotraining_beats_one_pass_on_ml_100k(public):
    models = [UserKNN(), ItemKNN(), CoTrain()]
    found = pr.compare(models, public("ml-100k"), given=10, test_users=200, train_users=600, metrics="mae")
    assert 0.7 < found.table["mae"]["cotrain"] == found.table["mae"].min() < 0.8
