"""The nearest neighbours, against plain loops."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import all_scores

import probrec as pr
from probrec.models import ItemKNN, UserKNN
from probrec.serving.histories import Histories

each_side = pytest.mark.parametrize("model", [ItemKNN, UserKNN])


def oriented(model, table):
    """A table of users × items, with the side that has neighbours as its columns, or the way back."""
    return table.T if model is UserKNN else table


def column_cosines(used):
    """A column is not its own neighbour."""
    shared = used.T.astype(float) @ used
    norms = np.sqrt(np.maximum(np.diag(shared), 1))
    return shared / np.outer(norms, norms) * (1 - np.eye(len(shared)))


@pytest.fixture(scope="module")
def table(rated):
    return rated.to_frame().pivot(index="user", columns="item", values="value").astype(float)


@each_side
def test_ratings_equal_plain_loops(rated, table, model):
    table = oriented(model, table)
    means = table.mean()
    is_known = table.notna().astype(float)
    shared = is_known.T @ is_known
    shrunk = table.corr().fillna(0) * shared / (shared + 2)
    similarities = shrunk.clip(lower=0) * (1 - np.eye(len(shared)))

    expected = np.zeros(table.shape)
    is_tied = np.zeros(table.shape, bool)
    for row, column in np.ndindex(table.shape):
        nearest = similarities[column][table.iloc[row].notna()].nlargest(4)
        is_tied[row, column] = len(nearest) > 3 and nearest.iloc[2] - nearest.iloc[3] < 1e-6
        weights = nearest[:3]
        offsets = table.iloc[row] - means
        expected[row, column] = means[column] + (weights * offsets).sum() / max(weights.sum(), 1e-12)

    found = oriented(model, all_scores(pr.fit(model(3, shrinkage=2.0), rated)))
    np.testing.assert_allclose(found[~is_tied], expected.clip(0, 5)[~is_tied], atol=1e-4)


@each_side
def test_lists_add_up_cosines(rated, table, model):
    used = oriented(model, table).notna().to_numpy()
    found = oriented(model, all_scores(pr.fit(model(), rated.binary())))
    np.testing.assert_allclose(found, used @ column_cosines(used), atol=1e-4)


@pytest.mark.parametrize("is_binary", [True, False])
def test_new_users_and_explanations_add_up_the_items_cosines(small, is_binary):
    used = small.matrix.toarray() > 0
    cosines = column_cosines(used)
    fit = pr.fit(ItemKNN(), small.binary() if is_binary else small)

    counts = np.random.default_rng(0).poisson(0.5, (6, small.n_items)).astype(np.float32)
    folded = fit.fitted.result.fold_in(Histories.of(sp.csr_array(counts)))
    np.testing.assert_allclose(folded.scorer.scores(np.arange(6)), (counts > 0) @ cosines, atol=1e-4)
    parts = fit.explain(2, 5).items.dropna(subset="item").sort_values("item")
    np.testing.assert_allclose(parts["contribution"], cosines[used[2], 5], atol=1e-5)


@pytest.mark.parametrize("using", ["features", "both"])
def test_hybrids_correlate_profiles(labelled, using):
    table = pd.DataFrame(labelled.ratings)
    means = np.nanmean(labelled.ratings, 1)
    counts = table.notna() @ labelled.features.astype(float)
    sums = table.fillna(0) @ labelled.features
    profiles = ((sums + 2 * means[:, None]) / (counts + 2)).where(counts > 0)
    compared = profiles if using == "features" else pd.concat([table, profiles], axis=1)
    weights = compared.T.corr().fillna(0).clip(lower=0)
    offsets = weights @ table.sub(means, axis=0).fillna(0) / (weights @ table.notna().astype(float) + 1e-12)
    data = labelled.data
    expected = offsets.add(means, axis=0).clip(data.values.min(), data.values.max()).to_numpy()

    is_empty = np.isnan(labelled.ratings)
    found = pr.fit(UserKNN(shrinkage=0, using=using), data).scorer.predict(*is_empty.nonzero())
    np.testing.assert_allclose(found, expected[is_empty], atol=2e-3)
    with pytest.raises(pr.InputError, match="user attributes"):
        pr.fit(ItemKNN(using=using), pr.Interactions.from_sparse(data.matrix))
