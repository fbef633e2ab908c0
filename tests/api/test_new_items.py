"""Text models as users meet them."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from flax import nnx

import probrec as pr
from probrec.cli.main import main
from probrec.models import CTMP, HPF, PFEP
from probrec.testing import planted

NEW = {"wine": "old red wine", "tea": "green tea leaves"}
WORDS = ["wine", "tea", "cheese", "bread"]


def spotting(texts):
    return [[word in text for word in WORDS] for text in texts]


def favourites(fit):
    """Of the new items, for a user of the first group and one of the second."""
    return fit.recommend(["u0", "u1"], n=1, candidates=list(NEW))["item"].tolist()


@pytest.fixture(scope="module")
def pfep():
    return pr.fit(PFEP(4), planted()[0], chains=2)


@pytest.mark.parametrize("method", ["cavi", "svi"])
@pytest.mark.parametrize("model", [PFEP(4), PFEP(4, prior="normal"), CTMP(4)])
def test_new_items_find_their_group_on_the_old_scale(model, method, tmp_path):
    pr.fit(model, planted()[0], chains=2, method=method).save(tmp_path / "model")
    old = pr.load(tmp_path / "model")
    fit = old.add_items({**NEW, "i0": "ignored", "blank": "", "twin": old.titles["i59"]})
    assert favourites(fit) == list(NEW)
    totals = pd.Series(fit.scorer.item_profiles().sum(1), fit.items.ids)
    assert (totals[[*NEW, "blank"]] / np.median(old.observed.sum(axis=0))).between(0.5, 2.01).all()
    assert totals["twin"] == pytest.approx(totals["i59"], rel=1e-4)  # i59 is only in the item table
    np.testing.assert_array_equal(fit.scorer.item_factors[:60], old.scorer.item_factors)
    assert "4 items added, 1 already known and left as they were, 1 items with no usable text" in str(fit)


@pytest.mark.parametrize("model", [PFEP(2), CTMP(2)])
def test_unspaced_chinese_titles_carry_signal(model):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        [(u, i) for u in range(60) for i in range(u % 2, 30, 2) if rng.random() < 0.6],
        columns=["user", "item"],
    )
    kinds = ("绿茶叶", "笔记本电脑")
    data = pr.read(rows).with_items({i: f"{'新老大小好'[i % 5]}{kinds[i % 2]}特价" for i in range(30)})
    fit = pr.fit(model, data, chains=2).add_items({100: "有机绿茶礼盒", 101: "轻薄电脑支架"})
    assert fit.recommend([0, 1], n=1, candidates=[100, 101])["item"].tolist() == [100, 101]


def test_a_new_item_is_less_sure_than_an_old_one(pfep):
    rates = pfep.add_items(NEW).predict([("u0", "wine"), ("u0", "i0")], interval=0.9)
    assert (rates["std"] / rates["prediction"]).is_monotonic_decreasing


def test_word_vectors_are_saved_with_the_model(tmp_path):
    rows = [
        f"{word} {' '.join(map(str, np.eye(4)[n % 4]))}"
        for n, word in enumerate([*WORDS, "merlot", "oolong"])
    ]
    (path := tmp_path / "vectors.txt").write_text("\n".join(rows))
    pr.fit(PFEP(4), planted()[0], encoder=path, chains=2).save(tmp_path / "model")
    path.unlink()
    assert favourites(pr.load(tmp_path / "model").add_items({"wine": "Merlot", "tea": "oolong"})) == list(NEW)


def test_a_function_and_a_network_are_given_again_after_loading(tmp_path):
    model = PFEP(4, encoder=spotting, network=nnx.Linear)
    fit, path = pr.fit(model, planted()[0], chains=2), tmp_path / "model"
    assert favourites(fit.add_items(NEW)) == list(NEW)
    fit.save(path)
    for given, missing in (({"model": model}, "encoder="), ({"encoder": spotting}, "model=")):
        with pytest.raises(pr.InputError, match=missing):
            pr.load(path, **given).add_items(NEW)
    again = pr.load(path, model=model, encoder=spotting).add_items(NEW)
    np.testing.assert_array_equal(again.scorer.item_factors, fit.add_items(NEW).scorer.item_factors)


def test_a_matrix_needs_no_titles():
    train = planted()[0]
    fit = pr.fit(PFEP(4, encoder=np.array(spotting(train.titles))), replace(train, titles=None), chains=2)
    assert favourites(fit.add_items(NEW, encoder=spotting(NEW.values()))) == list(NEW)


def test_a_variant_of_a_text_model_keeps_its_text(tmp_path):
    model = PFEP(4).with_priors(item_rate=dist.LogNormal(3.0, 1.0))
    pr.fit(model, planted()[0], chains=2).save(tmp_path / "model")
    assert favourites(pr.load(tmp_path / "model", model=model).add_items(NEW)) == list(NEW)


@pytest.mark.parametrize("model", [PFEP(4), CTMP(4)])
def test_top_words_and_prior_draws(model):
    fit = pr.fit(model, planted()[0], chains=2)
    tops = fit.top_words(2).groupby(["chain", "factor"])["word"].agg(frozenset)
    assert set(tops) >= {frozenset(["red", "wine"]), frozenset(["green", "tea"])}
    prior = fit.to_arviz("u0", ["i0", "i1"], draws=300).prior
    assert 0.01 < prior["pair_rate"].mean() < 2


def test_what_cannot_be_done_is_named(pfep, shop):
    with pytest.raises(pr.InputError, match="needs the items' text"):
        pr.fit(PFEP(), replace(shop[0], titles=None))
    with pytest.raises(pr.InputError, match="hpf takes no encoder"):
        pr.fit(HPF(), shop[0], encoder=spotting)
    with pytest.raises(pr.InputError, match="reads no text"):
        pr.fit(pr.models.Popular(), shop[0]).add_items(NEW)
    with pytest.raises(pr.InputError, match="point estimates"):
        pr.fit(CTMP(2), planted()[0], method="nuts")
    with pytest.raises(pr.InputError, match="into items × 4"):
        pr.fit(PFEP(4, spotting, network=nnx.Linear(4, 3, rngs=nnx.Rngs(0))), planted()[0])


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train = planted()[0]
    train.to_frame().to_csv("log.csv", index=False)
    train.titles.rename_axis("item").rename("name").to_csv("items.csv")
    pd.Series(NEW, name="title").rename_axis("item").to_csv("new.csv")
    for command in (
        "fit log.csv --model pfep --set factors=4 --chains 2 --items items.csv --text name -o model",
        "add-items model new.csv -o model",
        "factors model --words -n 2",
    ):
        assert main(command.split()) == 0
    assert favourites(pr.load("model")) == list(NEW)
    assert ",cheese," in capsys.readouterr().out


def test_cold_items_of_citeulike(public):
    train, test = pr.split(public("citeulike-a"), by="item")
    assert test.used_items.tolist() == np.flatnonzero(np.random.default_rng(0).random(16980) < 0.2).tolist()
    scores = pr.evaluate(pr.fit(PFEP(), train, chains=2), test, metrics="ndcg", by_group=True)
    assert scores["cold/ndcg@10"] > 0.12


def test_titles_help_and_shuffled_ones_do_not(public):
    models = {"hpf": HPF(), "pfep": PFEP(), "shuffled": (PFEP(), {"shuffle_text": True})}
    gains = pr.compare(models, public("citeulike-a"), metrics="ndcg", chains=1).scores.set_index("model")
    assert gains.loc["pfep", "lower"] > 0 > gains.loc["shuffled", "lower"]
