"""The nearest neighbours, against plain loops."""

import numpy as np
import pytest
from support import all_scores

import probrec as pr
from probrec.models import ItemKNN, UserKNN


@pytest.mark.parametrize("model", [ItemKNN, UserKNN])
def test_neighbours_equal_plain_loops(rated, model):
    table = rated.to_frame().pivot(index="user", columns="item", values="value").astype(float)
    table = table.T if model is UserKNN else table
    known, means = table.notna().astype(float), table.mean()
    shared = known.T @ known
    closeness = (table.corr().fillna(0) * shared / (shared + 2)).clip(lower=0) * (1 - np.eye(len(shared)))
    expected, is_tied = np.zeros(table.shape), np.zeros(table.shape, bool)
    for row, column in np.ndindex(table.shape):
        weights = closeness[column][table.iloc[row].notna()].nlargest(4)
        is_tied[row, column], weights = (
            len(weights) > 3 and weights.iloc[2] - weights.iloc[3] < 1e-6,
            weights[:3],
        )
        expected[row, column] = means[column] + (weights * (table.iloc[row] - means)).sum() / max(
            weights.sum(), 1e-12
        )
    found = all_scores(pr.fit(model(3, shrinkage=2.0), rated))
    np.testing.assert_allclose(
        (found.T if model is UserKNN else found)[~is_tied], expected.clip(0, 5)[~is_tied], atol=1e-4
    )

    cosines = (shared / np.sqrt(np.outer(*[np.diag(shared)] * 2))).to_numpy() - np.eye(len(shared))
    found = all_scores(pr.fit(model(), rated.binary()))
    np.testing.assert_allclose(found.T if model is UserKNN else found, known @ cosines, atol=1e-4)
