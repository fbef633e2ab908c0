"""What a log's rows mean: overlaps, returns and bulk orders."""

import numpy as np
import pandas as pd
import pytest
from logs import file, pairs

import probrec as pr


def test_parts_of_a_log_may_share_a_row(user):
    file("user,item,time / a,x,2024-01-01 / b,x,2024-01-01", "d/1.csv")
    file("user,item,time / a,x,2024-01-01 / c,x,2024-01-01 / d,x,2024-01-01", "d/2.csv")
    assert pairs(user.fit("d"))["a x"] == 2


def test_a_return_cancels_only_earlier_purchases():
    log = b"user,item,qty,time\na,x,1,2024-06-01\na,x,-1,2024-02-01\na,x,1,2024-01-01\nb,x,1,2024-01-15\n"
    data = pr.read(log + b"b,y,-1,2024-01-01\nb,y,1,2024-07-01\n")
    assert data.to_frame()["time"].dt.month.tolist() == [6, 1, 7]
    train, test = pr.split(data, 0.67, by="time")
    assert train.to_frame()["time"].dt.day.tolist() == [1, 15]  # the return has not happened yet
    assert test.to_frame()["time"].dt.month.tolist() == [6, 7]
    assert (pr.fit(pr.models.Popular(), train).update(test).observed != data.matrix).nnz == 0


def test_one_bulk_order_does_not_decide_the_model(shop, shop_fit):
    rows = pd.concat(
        [shop[0].to_frame(), pd.DataFrame({"user": ["c1"], "item": ["sku5"], "value": [80_000]})]
    )
    data = pr.read(rows)
    fit = pr.fit(pr.models.HPF(8), data, chains=2)
    assert data.values.max() == 80_000
    assert "1 counts capped for fitting, as bulk orders, at 50" in str(fit.training)
    scores = [pr.evaluate(one, shop[1], metrics="ndcg")["ndcg@10"] for one in (fit, shop_fit)]
    assert scores[0] > 0.9 * scores[1]
    assert pr.fit(pr.models.Popular(), data, bulk=np.inf).observed.max() >= 80_000


@pytest.mark.slow
def test_defaults_beat_popularity_on_the_retail_log(public):
    found = pr.compare(
        [pr.models.Popular(), pr.models.HPF()], public("online-retail"), by="time", metrics="ndcg"
    )
    assert found.scores["lower"].iloc[1] > 0
