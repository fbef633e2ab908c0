import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probrec as pr

logs = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 4), st.integers(1, 3)), min_size=3, max_size=30)


def read(rows):
    return pr.read(pd.DataFrame(rows, columns=["user", "item", "value"]).assign(time=range(len(rows))))


def joined(parts):
    return pd.concat([part.to_frame() for part in parts]).sort_values("time", ignore_index=True)


@given(logs, st.sampled_from(["random", "user", "time"]), st.floats(0.05, 0.95))
def test_train_and_test_make_up_the_input(rows, by, test_size):
    data = read(rows)
    train, test = pr.split(data, test_size, by=by)
    pd.testing.assert_frame_equal(joined([train, test]), data.to_frame())
    if by == "user":
        assert set(train.user_index) == set(data.user_index)


@given(logs)
def test_folds_test_every_row_once(rows):
    data = read(rows)
    folds = list(pr.kfold(data, 3))
    for parts in [*folds, [test for _, test in folds]]:
        pd.testing.assert_frame_equal(joined(parts), data.to_frame())


def test_shares():
    data = read([(user, item, 1) for user in range(50) for item in range(10)])
    assert np.bincount(pr.split(data, 0.3, by="user")[1].user_index).tolist() == [3] * 50
    expected = np.flatnonzero(np.random.default_rng(4).random(500) < 0.8)
    assert pr.split(data, seed=4)[0].times.tolist() == expected.tolist()


def latest(times, **options):
    data = pr.read(pd.DataFrame({"user": 0, "item": range(len(times)), "time": times}))
    return pr.split(data, 0.34, by="time", **options)[1].to_frame()["item"].tolist()


@pytest.mark.parametrize(
    "times",
    [
        [9, 100, 10],
        ["9", "100", "10"],
        ["2026-01-13", "2026-02-01 08:00", "2026-01-20T10:00:00Z"],
        ["13/01/2026", "01/02/2026", "20/01/2026"],
        ["01/13/2026 10:00", "02/01/2026 10:00", "01/20/2026 10:00"],
        ["13 May 2026", "1 Aug 2026", "20 May 2026"],
        pd.to_datetime(["2026-01-13", "2026-02-01", "2026-01-20"]),
    ],
)
def test_time_spellings(times):
    assert latest(times) == [1]


def test_rows_of_one_instant_stay_together():
    assert latest([1, 1, 2, 2, 2]) == [2, 3, 4]


def test_unclear_times():
    times = ["01/03/2026", "03/01/2026", "02/02/2026"]
    with pytest.raises(pr.InputError, match="day first or month first"):
        latest(times)
    assert latest(times, time_format="%d/%m/%Y") == [0]
    with pytest.raises(pr.InputError, match="'soon'"):
        latest(["2026-01-01", "soon"])
    with pytest.raises(pr.InputError, match="no times"):
        pr.split(pr.datasets.shop(5), by="time")
