import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ROOT

import probrec as pr
from probrec.cli.main import main
from probrec.models import HPF, Popular
from probrec.selection.experiments import read_experiment


def test_means_and_paired_intervals(shop, shop_fit):
    found = pr.compare([Popular(), HPF(8)], *shop, k=[5, 10], metrics="precision", chains=2)
    assert found.table.loc["hpf", "precision@5"] == pytest.approx(
        pr.evaluate(shop_fit, shop[1], 5)["precision@5"]
    )
    held = shop[1].to_frame()

    def precisions(fit):
        hits = fit.recommend().merge(held, on=["user", "item"])["user"].value_counts()
        return hits.reindex(held["user"].unique(), fill_value=0) / 10

    interval = stats.ttest_rel(
        precisions(shop_fit), precisions(pr.fit(Popular(), shop[0]))
    ).confidence_interval()
    np.testing.assert_allclose(found.scores.iloc[-1][["lower", "upper"]].astype(float), interval)


def test_folds_pool_their_users(shop):
    scores = [pr.evaluate(pr.fit(Popular(), train), test) for train, test in pr.kfold(shop[0], 3)]
    pooled = np.average([s["ndcg@10"] for s in scores], weights=[s["users"] for s in scores])
    assert pr.compare([Popular()], shop[0], folds=3).table.loc["popular", "ndcg@10"] == pytest.approx(pooled)


def test_groups_are_ranked_among_themselves():
    train = [(u, "hit") for u in range(1, 8)] + [(1, "rare a"), (2, "rare a"), (0, "rare b"), (3, "rare c")]
    rows = pr.read(pd.DataFrame([*train, (0, "hit"), (0, "rare c"), (0, "cold")], columns=["user", "item"]))
    in_test = np.arange(len(rows)) >= len(train)
    scores = pr.evaluate(pr.fit(Popular(), rows.select(~in_test)), rows.select(in_test), by_group=True)
    assert [scores[f"{group}/ndcg@10"] for group in ("warm", "rare", "cold")] == pytest.approx(
        [1, 0.6309, 1], abs=1e-4
    )


def test_an_experiment_file(shop, tmp_path, capsys):
    shop[0].to_frame().rename(columns={"user": "who"}).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'chains = 1\nmetrics = ["ndcg"]\n[shop]\ndata = "log.csv"\nread.user = "who"\n'
        "models.popular = {}\nmodels.hpf = { factors = [1, 8] }\n"
    )
    outputs = ["-o", str(tmp_path / "all.csv"), "--plot", str(tmp_path / "plot.png")]
    assert main(["compare", str(tmp_path / "study.toml"), *outputs]) == 0
    scores = pd.read_csv(tmp_path / "all.csv", index_col="model")
    assert scores.loc["hpf factors=8", "lower"] > 0.1 > scores.loc["hpf factors=1", "upper"]
    assert "hpf factors=8" in capsys.readouterr().out
    assert (tmp_path / "plot-shop.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[a]\nmodels.hpf = {}", "needs the key 'data'"),
        ('[a]\ndata = "x"\nmodels.hpf = { factor = 3 }', "Did you mean 'factors'"),
        ('[a]\ndata = "x"\nfold = 3', "Did you mean 'folds'"),
        ("[a", "not a usable experiment file"),
    ],
)
def test_a_bad_experiment_file_is_named(tmp_path, content, cause):
    (tmp_path / "study.toml").write_text(content)
    with pytest.raises(pr.InputError, match=cause):
        read_experiment(tmp_path / "study.toml")


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda p: p.name)
def test_the_catalogues_experiments_are_well_formed(path):
    assert all(
        study["data"] in [*pr.datasets.SOURCES, "ratings.dat"] for study in read_experiment(path).values()
    )
