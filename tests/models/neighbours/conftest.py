"""Ratings with features and attributes, for the hybrid models."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import probrec as pr


class Labelled(NamedTuple):
    ratings: np.ndarray  # users × items, with NaN for no rating
    features: np.ndarray  # items × features
    attributes: np.ndarray  # users × attributes
    data: pr.Interactions


@pytest.fixture(scope="session")
def labelled():
    rng = np.random.default_rng(1)
    is_rated = rng.random((14, 11)) < 0.45
    ratings = np.where(is_rated, 1 + 4 * rng.random((14, 11)), np.nan)
    features = rng.random((11, 4)) < 0.5
    attributes = rng.random((14, 3)) < 0.5

    items = pd.DataFrame(features).add_prefix("label")
    users = pd.DataFrame(attributes).add_prefix("label")
    data = pr.Interactions.from_sparse(np.nan_to_num(ratings), feedback="ratings")
    data = data.with_items(items.assign(item=items.index), features=list(items))
    data = data.with_users(users.assign(user=users.index))
    return Labelled(ratings, features, attributes, data)
