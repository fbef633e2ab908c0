"""An update is a merge of logs."""

import io
import os
import pickle
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import file, pairs
from numpyro.infer.autoguide import AutoNormal
from support import FORMATS

import probrec as pr
from probrec.files import locked
from probrec.models import EASE, HPF, WMF, ContextSplit, Popular, UserKNN
from probrec.serving import storage
from probrec.testing import planted

HEADER = "user,item,qty,timestamp"
DAY_1 = "a,x,1,2024-01-01 / a,x,1,2024-01-01 / b,y,3,2024-01-01"
HELD = {"a x": 2, "b y": 3}


@pytest.mark.parametrize(
    ("rows", "expected", "said"),
    [
        (DAY_1, HELD, "nothing new, 3 rows skipped"),
        ("b,y,3,2024-01-01 / a,x,1,01/01/2024", HELD, "nothing new, 2 rows skipped"),
        (f"{DAY_1} / a,x,1,2024-01-01", {"a x": 3, "b y": 3}, "updated with 1 rows"),
        (f"c,z,1,2024-01-02 / {DAY_1} / c,z,1,2024-01-02", HELD | {"c z": 2}, "3 rows skipped"),
        ("", HELD, "nothing new"),
        (",x,1,2024-01-02 / NULL,y,1,2024-01-02", HELD, "nothing new"),
        ("b,y,-2,2024-01-08", {"a x": 2, "b y": 1}, "1 returns netted"),
        ("b,y,-2,2023-12-08", HELD, "1 returns of no earlier purchase"),
    ],
)
def test_a_day_is_added_once(user, rows, expected, said):
    user.fit(file(f"{HEADER} / {DAY_1}"))
    assert pairs(user.update(file(f"{HEADER} / {rows}"))) == expected
    assert said in user.said
    assert pairs(user.update("log.csv")) == expected
    assert "nothing new" in user.said
    assert pairs(user.update(file(b""))) == expected


def test_batches_with_no_times(user):
    user.fit(file("user,item / a,x / b,y"))
    for rows, count in (
        ("a,x / c,z / d,z", 2),  # a purchase made again
        ("d,z / a,x / c,z", 2),
        ("a,x / e,z / c,z / d,z", 2),
        ("a,x / e,z / c,z / d,z", 2),
        ("b,y / a,x", 2),
    ):
        found = pairs(user.update(file(f"user,item / {rows}")))
        assert (found["a x"], found["c z"], found.get("e z", 1)) == (count, 1, 1)


def test_a_missing_column_of_values_is_named(user):
    user.fit(file("user,item,rating / a,x,5 / b,x,2"))
    with pytest.raises(pr.InputError, match="No column 'rating'"):
        user.update(file("user,item,stars / a,x,4"))
    user.fit(file("user,item / a,x"))
    with pytest.raises(pr.InputError, match="'stars' has ratings"):
        user.update(file("user,item,stars / a,x,4"))


def test_an_encoding_belongs_to_its_file(user):
    user.fit(file("user,item\nJosé,x\n".encode("cp1252")), encoding="cp1252")
    assert pairs(user.update(file("user,item / José,y"))) == {"José x": 1, "José y": 1}


def test_a_text_id_may_follow_integers(user):
    pd.DataFrame({"user": [1, 2], "item": [7, 8]}).to_parquet("log.parquet")
    user.fit("log.parquet")
    assert pairs(user.update(file("user,item / 1,POST / g1,7"))) == {
        "1 7": 1,
        "2 8": 1,
        "1 POST": 1,
        "g1 7": 1,
    }


def test_later_days_settle_the_spelling_of_dates(user):
    user.fit(file("user,item,time / a,x,01/02/2024"))
    user.update(file("user,item,time / a,x,01/02/2024 / a,x,02/02/2024"))
    user.update(file("user,item,time / a,x,13/02/2024"))
    fit = user.update(file("user,item,time / a,x,01/03/2024"))
    assert fit.log.times.dt.strftime("%d %b").tolist() == ["01 Feb", "02 Feb", "13 Feb", "01 Mar"]


def test_an_update_says_what_its_cap_did(user):
    user.fit(file(f"{HEADER} / {DAY_1}"), bulk=1)
    assert pairs(user.update(file(f"{HEADER} / c,x,480,2024-01-02 / b,y,-1,2024-01-02")))["b y"] == 1
    assert "3 counts capped for fitting, so that each pair counts once" in user.said


def test_a_model_with_context_is_updated(user):
    user.fit(file("user,item,mood / a,x,sad / b,y,glad"), context="mood")
    fit = user.update(file("user,item,mood / a,z,calm / b,z,calm"))
    assert fit.fitted.context.known == [["sad"], ["glad"], ["calm"]]
    assert fit.recommend("a", 1, context=["calm"], include_seen=True)["item"].tolist() == ["z"]
    with pytest.raises(pr.InputError, match="context column 'mood'"):
        user.update(file("user,item / c,x"))


def test_features_are_kept_and_added_to(tmp_path):
    frame = planted(ratings=True)[0].to_frame().rename(columns={"value": "rating"})
    table = pd.DataFrame({"item": [f"i{n}" for n in range(61)], "kind": np.arange(61) % 4})
    model, late = UserKNN(using="both"), pd.DataFrame({"user": ["u0"], "item": "i60", "rating": 5})
    pr.fit(model, pr.read(frame, items=table[:60], features="kind")).save(tmp_path / "model")
    updated = pr.load(tmp_path / "model").update(late, items=table[60:])
    whole = pr.fit(model, pr.read(pd.concat([frame, late]), items=table, features="kind"))
    pd.testing.assert_frame_equal(updated.predict(frame), whole.predict(frame), atol=1e-4)


def oracle(rows, feedback):
    """The pairs of a log in time order, by a plain loop."""
    found = {}
    for user, item, value, _ in rows:
        pair = f"{user} {item}"
        found[pair] = value if feedback == "rating" else max(found.get(pair, 0) + value, 0)
    return {pair: value for pair, value in found.items() if value or feedback == "rating"}


@pytest.mark.parametrize("column", ["qty", "rating"])
@given(
    events=st.lists(
        st.tuples(st.sampled_from("abcd"), st.sampled_from("xyz"), st.integers(-3, 5), st.integers(1, 2)),
        max_size=25,
    ),
    random=st.randoms(use_true_random=False),
)
def test_any_batches_hold_the_data_of_one_read(tmp_path_factory, column, events, random):
    start, path = pd.Timestamp("2024-01-01"), tmp_path_factory.mktemp("batches") / "model"
    events = [("k", "k", 5, 1), *events]  # so that there is always something to fit
    groups = [[(*event[:3], start + pd.Timedelta(hours=at))] * event[3] for at, event in enumerate(events)]
    batches = [[groups[0]], *([] for _ in range(random.randint(0, 4)))]
    for group in groups:
        for batch in random.sample(batches, random.randint(1, len(batches))):
            batch += [] if group in batch else [group]
    batches += random.choices(batches, k=2)

    def text(batch):
        rows = [row for group in batch for row in group]
        frame = pd.DataFrame(random.sample(rows, len(rows)), columns=["user", "item", column, "time"])
        return frame.to_csv(index=False).encode()

    fit = pr.fit(Popular(), pr.read(text(batches[0])))
    for batch in batches[1:]:
        fit.save(path)
        fit = pr.load(path).update(text(batch))
    whole = pr.fit(Popular(), pr.read(text(groups)))
    assert pairs(fit) == pairs(whole) == oracle([row for group in groups for row in group], column)
    assert (set(fit.users.ids), set(fit.items.ids)) == (set(whole.users.ids), set(whole.items.ids))
    assert (len(fit.log), fit.training.like_threshold) == (len(whole.log), whole.training.like_threshold)


@pytest.mark.parametrize("model", [HPF(6), pr.models.LDA(6), WMF(6)], ids=lambda model: model.name)
def test_a_quick_update_forgets_what_is_returned(model):
    train = planted()[0]
    fit, own = pr.fit(model, train, chains=1), train.to_frame().query("user == 'u1'")
    others = pd.DataFrame({"user": "u1", "item": ["i2", "i6", "i10", "i14"], "value": 1})
    fit = fit.update(pd.concat([own.assign(value=-1), others]), refit=False)
    assert {pair for pair in pairs(fit) if pair.startswith("u1 ")} == {
        f"u1 {item}" for item in others["item"]
    }
    assert {int(item[1:]) % 4 for item in fit.recommend("u1", 2)["item"]} == {2}


def test_a_refit_is_the_first_fit_again(tmp_path):
    rows = planted()[0].to_frame()
    old, new = rows[:900], rows[900:]
    optimizer = optax.adam(0.05)
    for model, options in (
        (EASE(), {}),
        (HPF(3), {"steps": 2, "chains": 1, "batch_size": 60, "optimizer": optimizer}),
    ):
        pr.fit(model, pr.read(old), seed=3, **options).save(tmp_path / "model")
        updated = pr.load(tmp_path / "model", optimizer=options.get("optimizer")).update(new, refit=True)
        pd.testing.assert_frame_equal(
            updated.recommend(), pr.fit(model, pr.read(rows), seed=3, **options).recommend()
        )
    with pytest.raises(pr.InputError, match="needs the optimizer again"):
        pr.load(tmp_path / "model").update(new, refit=True)


@pytest.mark.slow
def test_a_refit_keeps_the_guide(tmp_path):
    rows, model = planted()[0].to_frame(), HPF(2, hierarchical=False)
    pr.fit(model, pr.read(rows[:900]), guide=AutoNormal, steps=2, chains=1).save(tmp_path / "model")
    updated = pr.load(tmp_path / "model").update(rows[900:], refit=True)
    assert set(updated.training.updates.values()) == {"gradient"}
    assert len(updated.elbo[0]) == 2


@dataclass(frozen=True)
class Flat(HPF):
    def __call__(self, data):
        HPF(self.factors).with_priors(item_rate=dist.Gamma(50.0, 5.0))(data)


def test_a_subclass_stays_what_it_was(tmp_path):
    train, test = planted()
    pr.fit(Flat(3), train, chains=1, steps=2).save(tmp_path / "model")
    updated = pr.load(tmp_path / "model", model=Flat()).update(test)
    assert (type(updated.model), updated.training.method, updated.model.factors) == (Flat, "svi", 3)
    with pytest.raises(pr.InputError, match="own code again"):
        pr.load(tmp_path / "model").update(test)
    with pytest.raises(pr.InputError, match="holds a Flat"):
        pr.load(tmp_path / "model", model=HPF())


def test_a_fit_pickles_after_a_history(shop_fit):
    lists = shop_fit.recommend(history=["sku1"])
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(shop_fit)).recommend(history=["sku1"]), lists)


@pytest.mark.slow
def test_two_updates_at_once_are_both_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pr.fit(Popular(), pr.read(b"user,item\na,x\n")).save("model")
    days = [file(f"user,item / {name},x", f"{name}.csv") for name in "bc"]
    with locked("model"):
        runs = [subprocess.Popen([sys.executable, "-m", "probrec", "update", "model", day]) for day in days]
    assert [run.wait() for run in runs] == [0, 0]
    assert pairs(pr.load("model")) == {"a x": 1, "b x": 1, "c x": 1}
    assert sorted(os.listdir()) == [*days, "model"]

    first, second = (pr.load("model").update(f"user,item\n{name},x\n".encode()) for name in "de")
    first.save("model")
    first.update(b"user,item\nf,x\n").save("model")
    with pytest.raises(pr.InputError, match="has changed since it was loaded"):
        second.save("model")


def test_a_killed_save_leaves_no_litter_after_the_next(tmp_path):
    script = "import os, sys; from probrec.files import replacing\nwith replacing(sys.argv[1]): os._exit(9)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=False)
    assert len(os.listdir(tmp_path)) == 2
    pr.fit(Popular(), pr.read(b"user,item\na,x\n")).save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_names_the_file(shop_fit):
    with pytest.raises(OSError, match=r"No space.*/dev/full"):
        shop_fit.save("/dev/full")


@pytest.mark.parametrize("name", ["v1", "v1-pfep", "v1-mf", "v1-item-knn", "v1-graph-item", "v1-graph-walk"])
def test_a_file_of_format_1_is_updated(name, tmp_path):
    old = pr.load(FORMATS / f"{name}.model")
    old.save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.recommend(), old.recommend())
    context = dict.fromkeys(old.fitted.context.dimensions if old.fitted.context else (), "1")
    rows = pd.DataFrame({"user": ["fresh"], "item": old.items.ids[0], "value": 1, **context})
    updated = loaded.update(rows)
    assert pairs(updated) == pytest.approx(pairs(old) | {f"fresh {old.items.ids[0]}": 1})
    assert "nothing new" in updated.update(rows).training.notes[-1]


def test_format_1_still_knows_its_updates():
    day = b"user,item,value,time\nb,x,3,2024-01-02\n,x,1,2024-01-02\nb,x,-1,2024-01-02\nb,y,1,2024-01-02\n"
    fit = (
        pr.load(FORMATS / "v1-updated.model").update(b"user,item,value,time\nc,x,1,2024-01-03\n").update(day)
    )
    assert pairs(fit) == {"a x": 1, "b x": 2, "b y": 1, "c x": 1}


def test_the_log_takes_at_most_16_bytes_a_row(tmp_path):
    rng, size = np.random.default_rng(0), 50_000
    times = pd.to_datetime(rng.integers(1.6e18, 1.7e18, size))
    rows = {"user": rng.integers(30_000, size=size), "item": rng.integers(9000, size=size), "time": times}
    pr.fit(Popular(), pr.read(pd.DataFrame(rows).assign(value=rng.random(size)))).save(tmp_path / "model")
    assert storage.read(tmp_path / "model")[1]["log"].nbytes <= 16 * size
    assert pr.load(tmp_path / "model").log.times.tolist() == times.tolist()


def test_thirty_nights_of_a_shop(public):
    columns = {"user": "CustomerID", "item": "StockCode", "value": "Quantity", "time": "InvoiceDate"}
    winter = pr.datasets.fetch("online-retail")
    archives = [zipfile.ZipFile(path) for path in (winter, winter.with_stem("online-retail-spring"))]
    before, later = (
        [x.read(name) for name in sorted(x.namelist()) if name.endswith(".csv")] for x in archives
    )
    fit = pr.fit(ContextSplit(WMF(8), "none"), pr.read(winter, **columns), steps=2)
    for night, day in enumerate(later[:30]):
        fit = fit.update(day, refit=False)
        if night % 7 == 0:
            fit = fit.update(later[night // 2]).update(day.splitlines()[0])
    whole = pd.concat(pd.read_csv(io.BytesIO(day), dtype=str) for day in [*before, *later[:30]])
    assert pairs(fit) == pairs(pr.fit(Popular(), pr.read(whole, **columns)))
