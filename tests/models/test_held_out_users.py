"""Users who are left out of a fit get lists nearly as good as those that they get as training users."""

import numpy as np
import pytest

import probrec as pr


def dcg(lists, test):
    hits = lists.merge(test.to_frame(), on=["user", "item"])
    return (1 / np.log2(hits["rank"] + 1)).sum()


@pytest.mark.parametrize("name", ["bpr", "neglda", "user-knn", "graph-user", "graph-walk"])
def test_held_out_users_lose_little(public, name):
    train, test = pr.split(public("ml-100k").binary(), seed=3)
    model = pr.models.MODELS[name]()
    options = {"chains": 1, "steps": 20} if name == "neglda" else {}
    is_held_out = train.user_index % 7 == 0
    as_new = pr.fit(model, train.select(~is_held_out), **options).recommend(history=train.select(is_held_out))
    as_trained = pr.fit(model, train, **options).recommend(as_new["user"].unique())
    assert dcg(as_new, test) > 0.95 * dcg(as_trained, test)
