import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probrec as pr
from probrec.cli.main import main
from probrec.models import MF, ContextSplit, GraphItem, GraphUser, GraphWalk, ItemKNN, Popular


@pytest.fixture(scope="module")
def rows():
    """Even items are liked at weekends, and odd ones on weekdays. Company changes nothing."""
    rng, size = np.random.default_rng(0), 3000
    item, is_weekend = rng.integers(20, size=size), rng.random(size) < 0.5
    return pd.DataFrame(
        {
            "user": rng.integers(200, size=size),
            "item": item,
            "rating": 1 + 3 * ((item % 2 == 0) == is_weekend) + rng.integers(2, size=size),
            "Time": np.where(is_weekend, "Weekend", "Weekday"),
            "With": rng.choice(["Alone", "Family", None], size),
        }
    )


@pytest.fixture(scope="module")
def parts(rows):
    return pr.split(pr.read(rows, context=["Time", "With"]), by="random")


def test_conditions_are_read_as_people_write_them():
    data = pr.read(
        b"User;Item;time;kids\n1;a; Weekend;1.0\n1;a;WEEKEND;1\n2;b;NA;\n", context=["Time", "kids"]
    )
    assert data.context.to_numpy().tolist() == [["weekend", "1"], ["weekend", "1"], ["unknown", "unknown"]]
    assert data.times is None
    with pytest.raises(pr.InputError, match=r"No column 'Compnion'.*Did you mean 'Companion'"):
        pr.read(b"user,item,Companion\n1,2,x\n", context="Compnion")


@pytest.mark.parametrize("times", [["2027-01-02 07:00", "2027-01-04 23:00"], [1798873200, 1799103600]])
def test_context_from_times(times):
    frame = pd.DataFrame({"user": 1, "item": [1, 2], "time": times})
    found = pr.read(frame, context=["time:weekend", "time:daytime"]).context
    assert found.to_numpy().tolist() == [["weekend", "morning"], ["weekday", "evening"]]
    with pytest.raises(pr.InputError, match="Did you mean 'time:weekend'"):
        pr.read(frame, context="time:wekend")


def test_a_column_of_unique_values_is_no_context():
    with pytest.raises(pr.InputError, match=r"limit is 10,000.*'order'"):
        pr.read(pd.DataFrame({"user": 1, "item": 1, "order": range(10_001)}), context="order")


def test_features_and_attributes_become_labels():
    log = pd.DataFrame({"user": range(60), "item": np.arange(60) % 3})
    items = b"item,genres,old\n0,Drama|War,1\n1,drama,0\n2,War; Noir,1\n"
    data = pr.read(
        log,
        items=items,
        features=["genres", "old"],
        users=pd.DataFrame({"user": range(60), "age": range(60)}),
    )
    assert data.features.names.tolist() == ["genres=drama", "genres=war", "old"]
    assert data.label_rows("item").toarray().tolist() == [[1, 1, 1], [1, 0, 0], [0, 1, 1]]
    assert data.label_rows("user").sum(axis=0).tolist() == [10] * 6
    assert data.titles is None
    assert data.with_users(b"1::F::x\n2::F::y\n").attributes.names.tolist() == ["1=f"]


@pytest.mark.parametrize("by", ["all", "time", "item"])
def test_splitting_finds_a_planted_effect(parts, by):
    train, test = parts
    fit = pr.fit(ContextSplit(pr.models.Bias(), by), train)
    assert pr.evaluate(fit, test, metrics="rmse")["rmse"] < 0.65
    assert pr.evaluate(fit, test.without_context(), metrics="rmse")["rmse"] > 1.3
    lists = fit.recommend(n=2, context={"time": "weekend", "With": "ALONE"}, include_seen=True)
    assert (lists["item"] % 2 == 0).all()


@pytest.mark.parametrize("side", ["user", "item"])
def test_classical_splits_follow_welchs_test(parts, side):
    frame, expected = parts[0].to_frame().astype({"value": float}), {}
    for owner, own in list(frame.groupby(side))[:40]:
        groups = {(name, x): own[name] == x for name in ("Time", "With") for x in own[name].unique()}
        tests = [
            (
                stats.ttest_ind_from_stats(
                    *own["value"][inside].agg(["mean", "std", "size"]),
                    *own["value"][~inside].agg(["mean", "std", "size"]),
                    equal_var=False,
                ),
                name,
            )
            for (name, _), inside in groups.items()
            if 1 < inside.sum() < len(own) - 1
        ]
        passed = [(abs(test.statistic), name) for test, name in tests if test.pvalue < 0.05]
        expected[owner] = max(passed)[1] if passed else None
    fit = pr.fit(ContextSplit(Popular(), side, blend=0), parts[0])
    split, ids = fit.fitted.context.split, getattr(fit, f"{side}s").ids
    cuts = zip(ids[split.owners[len(ids) :]], split.pattern_of_part[len(ids) :], strict=True)
    found = {owner: "Time" if split.patterns[pattern][0] else "With" for owner, pattern in cuts}
    assert {owner: found.get(owner) for owner in expected} == expected
    assert any(expected.values())


def test_an_unseen_situation_falls_back(parts, tmp_path):
    pr.fit(GraphItem(), parts[0]).save(tmp_path / "model")
    fit, plain = pr.load(tmp_path / "model"), pr.fit(GraphItem(), parts[0].without_context())
    pd.testing.assert_frame_equal(fit.recommend(context={"Time": "holiday"}), plain.recommend())
    assert not fit.recommend(context={"Time": "weekend"}).equals(plain.recommend())
    with pytest.raises(pr.InputError, match="Did you mean 'Time'"):
        fit.recommend(context={"Tme": "weekend"})
    with pytest.raises(pr.InputError, match="without context"):
        plain.recommend(context={"Time": "weekend"})


@pytest.mark.parametrize("hide", ["all", "situation"])
def test_figures_are_means_over_situations_and_then_users(parts, hide):
    fit, (train, test) = pr.fit(GraphUser(), parts[0]), (part.to_frame() for part in parts)
    keys, precisions = ["user", "item", *["Time", "With"] * (hide == "situation")], []
    test = test[test["value"] >= 3]
    test = test[~test.set_index(keys).index.isin(train.set_index(keys).index)]
    for situation, own in test.groupby(["Time", "With"], observed=True):
        lists = fit.recommend(own["user"].unique(), 3, context=situation, hide=hide)
        hits = lists.set_index(["user", "item"]).index.isin(own.set_index(["user", "item"]).index)
        precisions.append(pd.Series(hits).groupby(lists["user"]).sum() / 3)
    expected = pd.concat(precisions).groupby(level=0).mean().mean()
    assert pr.evaluate(fit, parts[1], k=3, hide=hide)["precision@3"] == pytest.approx(expected)


def test_a_split_by_pair_shares_none(parts):
    train, test = pr.split(parts[0], by="pair")
    assert not np.isin(test.pair_keys(), train.pair_keys()).any()
    assert len(train) + len(test) == len(parts[0]) == len(train.context) + len(test.context)


def test_context_on_the_command_line(rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows.to_csv("log.csv", index=False)
    for line in (
        "split log.csv --context Time With --train a.csv --test b.csv",
        "fit a.csv --model bias --context Time With -o m",
        "recommend m --context time=Weekday With=Alone --include-seen -o lists.csv",
        "predict m b.csv -o ratings.csv",
        "evaluate m b.csv --metrics rmse -o scores.csv",
    ):
        assert main(line.split()) == 0
    assert (pd.read_csv("lists.csv")["item"] % 2 == 1).all()
    error = pr.metrics.rmse(pd.read_csv("b.csv")["rating"], pd.read_csv("ratings.csv")["prediction"])
    assert pd.read_csv("scores.csv")["value"][0] == pytest.approx(error, abs=0.02)
    assert error < 0.65


def test_intervals_are_refused_within_a_situation(parts):
    fit = pr.fit(ContextSplit(MF(0), "Time", blend=0), parts[0], steps=10)
    assert "upper" in fit.recommend(0, interval=0.9)
    with pytest.raises(pr.InputError, match="without the context"):
        fit.recommend(0, interval=0.9, context={"Time": "weekend"})


def test_graph_models_beat_the_baselines_on_depaulmovie(public):
    models = [Popular(), ItemKNN(), pr.models.UserKNN(), GraphUser(), GraphItem(), GraphWalk()]
    data = public("depaulmovie").as_ratings(like_threshold=1)  # as in the thesis
    table = pr.compare(models, data, by="random", seeds=[7], metrics=["precision", "map"]).table.iloc[:, :2]
    assert (table[3:].min() > table[:3].max()).all()
