"""Histories, updates and explanations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import NETWORKS, cases

import probrec as pr
from probrec.cli.main import main
from probrec.models import (
    BPR,
    CTMP,
    EASE,
    HPF,
    LDA,
    MF,
    PFEP,
    PLSA,
    WMF,
    GraphItem,
    GraphUser,
    GraphWalk,
    ItemKNN,
    NegLDA,
    ProfileDNN,
    SkipGram,
    TextAutoencoder,
    UserKNN,
)
from probrec.testing import planted

MODELS = {
    model.name: model
    for model in (
        HPF(6),
        PFEP(6),
        CTMP(6),
        LDA(6),
        PLSA(6),
        WMF(6),
        MF(4),
        EASE(),
        ItemKNN(),
        GraphItem(),
        BPR(6),
        NegLDA(6),
        GraphUser(),
        GraphWalk(),
    )
} | {
    "profile-dnn": ProfileDNN(),
    "skip-gram": SkipGram(),
    "text-autoencoder": TextAutoencoder(width=32, titles=False),
}


@cache
def fitted(name):
    model = MODELS[name]
    chains = {"chains": 2} if name in ("hpf", "lda", "neglda", "wmf") else {}
    return pr.fit(model, planted(model.predicts_ratings)[0], **chains)


def group(items):
    return {int(item[1:]) % 4 for item in items}


@pytest.mark.parametrize("name", cases(MODELS, slow=NETWORKS))
def test_a_newcomer_gets_items_of_their_group(name):
    fit, train = fitted(name), planted(MODELS[name].predicts_ratings)[0]
    before = fit.recommend(n=2)
    history = (
        {"i1": 5, "i5": 5, "i9": 5, "i0": 2, "i2": 2, "i3": 2}
        if fit.model.predicts_ratings
        else ["i1", "i5", "i9"]
    )
    lists = fit.recommend(history=history, n=3)
    assert group(lists["item"]) == {1}
    assert not set(lists["item"]) & set(history)
    pd.testing.assert_frame_equal(fit.recommend(history=history, n=3, exclude=[]), lists, atol=1e-5)
    pd.testing.assert_frame_equal(fit.recommend(n=2), before)

    # All the training users at once, as if they were new, get the scores that they have.
    again = fit.recommend(history=train, n=3)
    scores = [
        fit.scorer.scores(np.arange(len(fit.users)))[
            fit.users.indices(again["user"]), fit.items.indices(again["item"])
        ],
        again["score"],
    ]
    assert (
        np.abs(np.subtract(*scores)).mean()
        < (0.1 if fit.posterior and name not in ("profile-dnn", "text-autoencoder") else 1e-4)
        * np.abs(scores[0]).mean()
    )


def test_many_histories_as_a_mapping():
    fit = fitted("wmf")
    with pytest.warns(pr.UnusedWarning, match="Left out 1 items"):
        lists = fit.recommend(history={"a": ["i1", "i5", "gone"], "b": {"i2": 3}}).groupby("user")["item"]
    assert lists.get_group("a").tolist() == fit.recommend(history=["i1", "i5"])["item"].tolist()
    assert lists.get_group("b").tolist() == fit.recommend(history={"i2": 3})["item"].tolist()


def test_a_three_by_three_model_grows_to_four_by_four():
    fit = pr.fit(HPF(2), pr.read(b"user,item\nu,a\nv,b\nw,c\n"), chains=1).update(b"user,item\nx,d\n")
    assert (fit.users.ids.tolist(), fit.items.ids.tolist()) == (list("uvwx"), list("abcd"))
    np.testing.assert_array_equal(fit.observed.toarray(), np.eye(4))


def test_ease_with_few_users_folds_in_exactly(small):
    fit, users = pr.fit(EASE(3.0), small), np.unique(small.user_index)
    pd.testing.assert_frame_equal(
        fit.recommend(history=small, include_seen=True, n=1),
        fit.recommend(users, include_seen=True, n=1),
        atol=1e-4,
    )


def test_histories_that_cannot_be_served_say_why():
    for name, history, cause in (
        ("hpf", ["x"], "Unknown item id 'x'"),
        ("hpf", [["i1"], ["i2"]], "not lists of them"),
        ("mf", ["i1"], "needs the ratings"),
        ("hpf", {"i1": -1}, "not negative"),
    ):
        with pytest.raises(pr.InputError, match=cause):
            fitted(name).recommend(history=history)
    with pytest.raises(pr.InputError, match="cannot serve a new user"):
        pr.fit(UserKNN(similarity="pearson"), planted()[0]).recommend(history=["i1"])
    assert (
        len(fitted("hpf").recommend(history=[], interval=0.9, rank_by=0.9))
        == len(fitted("wmf").recommend(history=[]))
        == 10
    )


@pytest.mark.parametrize(
    "name", ["hpf", "pfep", "ctmp", "lda", "neglda", "wmf", "bpr", "mf", "ease", "graph-user"]
)
def test_an_update_takes_new_users_and_items(name, tmp_path):
    fit, value = fitted(name), 5 if name == "mf" else 1
    rows = [("fresh", f"i{n}", value) for n in (1, 5, 9, 13)] + [
        (f"u{n}", "novel", value) for n in range(1, 100, 4)
    ]
    rows = pd.DataFrame(
        rows + [("fresh", "i0", 2), ("u0", "novel", 2)] * (name == "mf"), columns=["user", "item", "value"]
    )
    fit.update(pr.read(rows.assign(name="green tea"), text="name")).save(tmp_path / "model")
    updated = pr.load(tmp_path / "model")
    assert updated.users.ids.tolist() == [*fit.users.ids, "fresh"]
    assert updated.items.ids.tolist() == [*fit.items.ids, "novel"]
    assert updated.observed.nnz == fit.observed.nnz + len(rows)
    assert updated.titles["novel"] == "green tea"
    assert group(updated.recommend("fresh", 2, exclude=["novel"])["item"]) == {1}
    liking = updated.predict([("u101", "novel"), ("u100", "novel")])["prediction"]
    assert liking[0] > liking[1]
    assert ("refit" in updated.training.notes[-1]) == (name == "ease")


def test_an_update_comes_close_to_a_refit(shop):
    old, new = pr.split(shop[0], 0.1, seed=1)
    before = pr.fit(HPF(8), old, chains=2)
    fits = before, before.update(new), before.update(new, refit=True)
    scores = [pr.evaluate(fit, shop[1], metrics="ndcg")["ndcg@10"] for fit in fits]
    assert scores[1] > max(scores[0], 0.97 * scores[2])
    assert (fits[1].observed != shop[0].matrix).nnz == 0
    assert fits[1].scorer.item_profiles().sum() == pytest.approx(shop[0].total, rel=0.05)


def test_a_later_rating_replaces_the_earlier():
    fit = pr.fit(ItemKNN(), pr.read(b"user,item,rating\nu,a,4\nu,b,0\nv,a,2\n"))
    assert fit.update(b"user,item,rating\nu,a,0\nv,c,5\n").observed.data.tolist() == [0, 0, 2, 5]


@pytest.mark.parametrize("name", ["hpf", "lda", "wmf", "mf", "ease", "item-knn", "graph-item"])
def test_explanations_add_up_to_the_score(name):
    fit = fitted(name)
    (best,) = fit.recommend("u1", 1).itertuples()
    found = fit.explain("u1", best.item)
    for parts in (found.items, found.factors)[: 1 + bool(fit.posterior)]:
        assert parts["contribution"].sum() == pytest.approx(best.score, rel=1e-4)
    assert group(found.items["item"][:2]) == {1}
    rest = found.items["contribution"].iloc[-1] - (fit.observed.data.mean() if name == "mf" else 0)
    assert abs(rest) < (0.1 if fit.posterior else 1e-4) * best.score


def test_vectors_give_the_scores():
    users, items = fitted("hpf").vectors()
    assert users.loc["u3"] @ items.loc["i7"] == pytest.approx(
        fitted("hpf").predict([("u3", "i7")])["prediction"][0]
    )


def test_the_nightly_job_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = planted()[0].to_frame().assign(name=lambda rows: "=" + rows["item"], day="2027-01-01")
    rows.set_axis(["who", "sku", "qty", "name", "day"], axis=1).to_csv("1.csv", index=False)
    (tmp_path / "2.csv").write_text(
        "who;sku;qty;name;day\n007;i1;2;;2027-01-02\n007;i1;-1;;2027-01-02\n007;i5;1;;2027-01-02\n"
    )
    for line in (
        "fit 1.csv --user who --item sku --value qty --time day --text name --returns net --model wmf -o m",
        "recommend m --history 2.csv -o new.csv",
        "update m 2.csv",
        "recommend m --for 007 --titles -n 2 -o lists.csv",
        "explain m 007 i9 -o why.csv",
        "vectors m items -o items.parquet",
    ):
        assert main(line.split()) == 0
    lists = pd.read_csv("lists.csv", dtype=str)
    assert (group(lists["item"]), set(lists["user"]), lists["title"][0][:2]) == ({1}, {"007"}, "'=")
    assert set(pd.read_csv("why.csv")["item"].dropna()) == {"i1", "i5"}
    assert pd.read_csv("new.csv")["item"][0] == lists["item"][0]
    assert main(["update", "m", "2.csv"]) == 0
    assert "nothing new, 3 rows skipped" in capsys.readouterr().err
