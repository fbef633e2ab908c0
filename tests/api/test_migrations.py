"""Files of format 1, which the released code wrote. It also made the lists in the CSV files beside them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import FORMATS

import probrec as pr

FILES = sorted(path.name for path in FORMATS.glob("v1*.model"))
LISTS = pd.read_csv(FORMATS / "v1-lists.csv", dtype={"item": str})
# These served no new users in format 1, so its code made no list for one.
SERVE_NEW_USERS_SINCE = ["v1-bpr.model", "v1-graph-user.model", "v1-neglda.model", "v1-user-knn.model"]
# Lists for the first user and for someone new, from each file, and then names the heavy modules imported.
SERVER = """
import json, sys
import probrec as pr
from probrec.cli.main import main
new_users = 0
for path in sys.argv[1:]:
    fit = pr.load(path)
    assert len(fit.recommend(fit.users.ids[:1].tolist())) and len(fit.recommend_one(fit.users.ids[0]).items)
    if fit.training.model == "variant":  # its new users take steps of its own declaration
        continue
    try:
        new_users += len(fit.recommend(history=dict.fromkeys(fit.items.ids[:2], 5))) > 0
    except pr.InputError:
        pass
assert main(["recommend", path, "-o", "lists.csv"]) == 0
print(json.dumps([new_users, sorted({"jax", "numpyro", "flax", "optax"} & set(sys.modules))]))
"""


def test_every_model_has_a_file():
    assert {pr.load(FORMATS / name).training.model for name in FILES} == {*pr.models.MODELS, "variant"}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_lists_before_and_after_it_is_saved_again(name, tmp_path):
    pr.load(FORMATS / name).save(tmp_path / name)
    for fit in (pr.load(FORMATS / name), pr.load(tmp_path / name)):
        found = {"known": fit.recommend(fit.users.ids[0], 3)}
        if "new users" in fit.abilities and name not in SERVE_NEW_USERS_SINCE:
            found["new"] = fit.recommend(history=dict(zip(fit.items.ids[:2], (5, 4), strict=True)), n=3)
        found = {asked: lists for asked, lists in found.items() if len(lists)}  # one file has two items
        expected = dict(iter(LISTS[LISTS["file"] == name].groupby("asked")))
        assert found.keys() == expected.keys()
        for asked, lists in found.items():
            assert lists["item"].astype(str).tolist() == expected[asked]["item"].tolist()
            np.testing.assert_allclose(lists["score"], expected[asked]["score"], rtol=1e-3, atol=1e-6)


def test_serving_any_model_imports_neither_jax_nor_numpyro(tmp_path):
    for name in FILES:
        pr.load(FORMATS / name).save(tmp_path / name)
    paths = [folder / name for folder in (FORMATS, tmp_path) for name in FILES]
    server = subprocess.run(
        [sys.executable, "-c", SERVER, *paths], capture_output=True, text=True, cwd=tmp_path
    )
    assert server.returncode == 0, server.stderr
    serving_new_users = {*LISTS.query("asked == 'new'")["file"], *SERVE_NEW_USERS_SINCE}
    assert json.loads(server.stdout) == [2 * len(serving_new_users), []]


@pytest.mark.parametrize("name", SERVE_NEW_USERS_SINCE)
def test_a_file_that_served_no_new_users_now_scores_its_own_as_such(name):
    fit = pr.load(FORMATS / name)
    user = fit.users.ids[0]
    own = fit.observed[[0]]
    history = dict(zip(fit.items.ids[own.indices], own.data, strict=True))
    as_known = fit.recommend(user, len(fit.items)).set_index("item")["score"]
    as_new = fit.recommend(history=history, n=len(fit.items)).set_index("item")["score"]
    assert as_new.corr(as_known) > 0.95


def test_its_intervals_are_the_same():
    lists = pr.load(FORMATS / "v1.model").recommend(n=2, interval=0.9)
    pd.testing.assert_frame_equal(lists, pd.read_csv(FORMATS / "v1.csv"), check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "pfep",
        "ctmp",
        "neglda",
        "mf",
        "item-knn",
        "auto",
        "graph-item",
        "graph-walk",
        "cotrain",
        "profile-dnn",
        "convmf",
        "text-autoencoder",
    ],
)
def test_new_items_and_situations_are_served_as_they_were(name):
    fit, expected = (
        pr.load(FORMATS / f"v1-{name}.model"),
        pd.read_csv(FORMATS / "v1-others.csv", index_col=0).loc[name],
    )
    lists = (fit.add_items({"new": "red tea"}) if fit.fitted.text else fit).recommend(
        "u0", n=3, context=fit.fitted.context and ["1"]
    )
    assert lists["item"].tolist() == expected["item"].tolist()
    np.testing.assert_allclose(lists["score"], expected["score"], rtol=1e-3)
