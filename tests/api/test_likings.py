"""What counts as a liking and as a hit, users and items with no rows, side files, and unused options."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logs import file

import probrec as pr
from probrec.data.feedback import bulk_limit
from probrec.models import EASE, HPF, MF, Bias, GraphItem, Popular, make_model
from probrec.models.declared.variants import Variant
from probrec.testing import planted

RATINGS = " / ".join(
    [
        "user,item,rating",
        *(f"u{n},bad,0 / u{n},other,1" for n in range(8)),
        *(f"u{n},good,1" for n in range(4)),
        "me,other,1 / sour,bad,0",
    ]
)
SHOP = "who,sku / a,x / b,x / b,y / c,x / c,y / c,z / d,w"


def listed(lists, user):
    return lists["item"][lists["user"] == user].tolist()


@pytest.mark.parametrize(
    "model", ["ease", "item-knn", "user-knn", "graph-item", "graph-walk", "popular", "wmf"]
)
def test_a_low_rating_is_seen_but_no_evidence_and_no_hit(user, model):
    user.fit(file(RATINGS), model)
    lists = user.recommend()
    assert (listed(lists, "me"), listed(lists, "sour"), listed(lists, "u7")) == (
        ["good", "bad"],
        ["other", "good"],
        ["good"],
    )
    scores = user.evaluate(file("user,item,rating / me,good,0 / u7,good,1", "test.csv"), metrics="ndcg")
    assert scores["users"] == 1


def test_the_threshold_moves_and_binary_keeps_its_meaning(user):
    user.fit(file(RATINGS), like_threshold=0)
    assert listed(user.recommend(), "me")[0] == "bad"
    assert pr.fit(Popular(), pr.read("log.csv").binary()).recommend("me")["item"][0] == "bad"


@pytest.mark.parametrize("name", ["ease", "item-knn", "graph-item", "wmf"])
def test_one_star_in_a_history_is_no_five(name):
    fit = pr.fit(make_model(name, {}), planted(ratings=True)[0].as_ratings(4))
    lists = fit.recommend(history={"i1": 5, "i2": 1, "i6": 1})
    pd.testing.assert_frame_equal(lists, fit.recommend(history={"i1": 5}, exclude=["i2", "i6"]))


@pytest.mark.parametrize(
    "model", [MF(4), GraphItem(), HPF(4), pr.models.ItemKNN()], ids=lambda model: model.name
)
def test_ratings_from_minus_10_to_10(model):
    rows = pd.concat(part.to_frame() for part in planted(ratings=True))
    train, test = pr.split(pr.read(rows.assign(rating=(rows.pop("value") - 3.5) * 6)))
    scores = pr.evaluate(pr.fit(model, train), test)
    assert scores["ndcg@10"] > 0.4
    assert scores.get("rmse", 0) < test.values.std()


def test_the_cap_has_no_cliff():
    rng = np.random.default_rng(0)
    plays = rng.lognormal(5, 1.5, 5000)
    assert bulk_limit(plays, True) == bulk_limit(plays / 200, True) == 1
    rows = pd.DataFrame({"user": np.arange(5000) // 50, "item": np.arange(5000) % 50, "plays": plays / 200})
    assert set(pr.fit(Popular(), pr.read(rows)).observed.data) == {1}
    limits = [bulk_limit(np.exp(spread * np.linspace(-1, 1, 1000)), True) for spread in np.arange(1, 3, 0.02)]
    assert (limits[0], limits[-1]) == (50, 1)
    assert np.abs(np.diff(np.log(limits))).max() < 0.7


def test_the_negative_binomial_keeps_its_counts():
    data, model = (
        pr.read(b"user,item,qty\na,x,900\n" + b"".join(b"%d,y,1\n" % n for n in range(200))),
        HPF(2, likelihood="negative-binomial"),
    )
    assert pr.fit(model, data, chains=1, steps=1).observed.max() == 900
    assert Variant(model.resolve(data).__call__).suited_to(data).keeps_counts(data)
    assert not Variant(HPF(2).resolve(data).__call__).suited_to(data).keeps_counts(data)


@pytest.mark.parametrize("name", ["ease", "item-knn", "graph-user", "wmf", "bias"])
def test_a_user_with_no_rows_gets_popular_items(name):
    train = planted(ratings=name == "bias")[0]
    fit, popular = pr.fit(make_model(name, {}), train), pr.fit(Popular(), train).recommend("u119")
    pd.testing.assert_frame_equal(fit.recommend("u119"), popular)
    rows = pd.DataFrame({"user": ["u119"], "item": popular["item"][0], "value": train.values.max()})
    scores = pr.evaluate(fit, pr.read(rows))
    assert (scores["cold_users"], scores["ndcg@10"]) == (1, 1)
    assert "i59" not in set(fit.similar_items("i1", 60)["similar"])
    with pytest.warns(pr.UnusedWarning, match="no rows"):
        assert fit.similar_items("i59").empty


def test_a_blank_id_among_pairs_is_named(user):
    user.fit(file(SHOP), user="who", item="sku")
    assert user.predict(file("sku;who / x;a / w;b", "pairs.csv"))["prediction"].tolist() == [0.75, 0.25]
    with pytest.raises(pr.InputError, match=r"Row 3 .*blank id"):
        user.predict(file("user,item / a,x / b,y / ,x", "pairs.csv"))


@pytest.mark.parametrize("header", ["user,item", "who,sku"])
def test_exclusions_and_candidates_for_each_user(user, header):
    user.fit(file(SHOP), user="who", item="sku")
    lists = user.recommend(exclude=file(f"{header} / a,y / gone,y", "side.csv"))
    assert (listed(lists, "a"), listed(lists, "d")) == (["z", "w"], ["x", "y", "z"])
    lists = user.recommend(
        candidates=file(f"{header} / a,w / a,y / d,z", "side.csv"), exclude=file("w", "no.txt")
    )
    assert lists[["user", "item"]].to_numpy().tolist() == [["a", "y"], ["d", "z"]]


@pytest.mark.parametrize(
    "content",
    [
        b"y\rnever\r",
        "sku,stock / y,3 / never,1",
        "Stock list /  / Item / y / never",
        "\ufeffy / never / (2 rows)",
    ],
)
def test_a_stock_list_may_have_unknown_items(user, content):
    user.fit(file(SHOP), user="who", item="sku")
    assert set(user.recommend(candidates=file(content, "stock.csv"))["item"]) == {"y"}
    assert "Left out 1 items" in user.said
    assert "y" not in set(user.recommend(exclude="stock.csv")["item"])
    assert "Left out 1 items" in user.said
    assert listed(user.recommend(history=file("who,sku / e,x / e,never", "basket.csv")), "e") == [
        "y",
        "z",
        "w",
    ]
    assert "Left out 1 items" in user.said


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "no items"), ("item", "no items"), ("code,n / y,1", "called 'sku'")]
)
def test_a_useless_file_of_candidates_is_an_error(user, content, cause):
    user.fit(file(SHOP), user="who", item="sku")
    with pytest.raises(pr.InputError, match=cause):
        user.recommend(candidates=file(content, "stock.csv"))
    assert not Path("out.parquet").exists()


def test_errors_of_ratings_are_for_held_out_rows_and_models_of_ratings(user):
    planted(ratings=True)[0].to_frame().to_csv("train.csv", index=False)
    planted(ratings=True)[1].to_frame().to_csv("test.csv", index=False)
    user.fit("train.csv", "item-knn", feedback="ratings")
    assert "rmse" in user.evaluate("test.csv")
    with pytest.raises(pr.InputError, match="also a training pair"):
        user.evaluate("train.csv", metrics="rmse")
    user.fit("train.csv", "ease", feedback="ratings")
    assert "rmse" not in user.evaluate("test.csv")
    with pytest.raises(pr.InputError, match="only ranks"):
        user.evaluate("test.csv", metrics="rmse")


def test_compare_leaves_out_the_errors_of_a_list_model():
    found = pr.compare([EASE(), Bias()], *planted(ratings=True), metrics=["ndcg", "rmse"])
    assert found.table["rmse"].isna().tolist() == [True, False]
    assert "nan" not in str(found).lower()


def test_data_with_context_is_split_by_pair():
    rng = np.random.default_rng(0)
    data = pr.read(
        pd.DataFrame(rng.integers(6, size=(200, 3)), columns=["user", "item", "mood"]), context="mood"
    )
    for train, test in (pr.split(data), *pr.kfold(data, 3)):
        assert len(test)
        assert not np.isin(test.pair_keys(), train.pair_keys()).any()


def test_options_are_used_refused_or_noted():
    train, test = planted()
    again = pr.compare([Popular()], train, train, include_seen=True)
    assert (
        again.table["ndcg@10"].item()
        == pr.evaluate(pr.fit(Popular(), train), train, include_seen=True)["ndcg@10"]
    )
    with pytest.raises(pr.InputError, match="Unknown option 'tset_size'"):
        pr.compare([Popular()], train, tset_size=0.5)
    fit = pr.fit(EASE(), train, tolerance=0.1)
    assert fit.training.notes == ["the item features are unused", "tolerance= is unused"]
    with pytest.raises(pr.InputError, match="read already"):
        fit.update(test, decimal=",")
    for call in (
        lambda: pr.compare([Popular()], train, chains=2),
        lambda: pr.compare([Popular()], train, test, test_size=0.5),
        lambda: pr.split(train, time_format="%Y"),
        lambda: fit.recommend(seed=3),
        lambda: fit.recommend(hide="situation"),
    ):
        with pytest.warns(pr.UnusedWarning, match="unused"):
            call()
