"""The split that reveals n items of each test user."""

import numpy as np
import pytest

import probrec as pr


def test_given_n_reveals_exactly_n_items():
    data = pr.datasets.shop(100)
    train, test = pr.given_n(data, 5, test_users=20, train_users=50)
    tested = np.unique(test.user_index)
    assert len(tested) == 20
    assert len(np.unique(train.user_index)) == 70
    assert (np.diff(train.matrix.indptr)[tested] == 5).all()
    assert not np.isin(test.pair_keys(), train.pair_keys()).any()
    assert sum(map(len, pr.given_n(data, 5))) == len(data)
    with pytest.raises(pr.InputError, match="Cannot draw"):
        pr.given_n(data, 5, test_users=60, train_users=50)
