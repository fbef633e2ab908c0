import html
import io
import os
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import probrec as pr
from probrec.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, shop, shop_fit):
    monkeypatch.chdir(tmp_path)
    for name, part in zip(("train.csv", "test.csv"), shop, strict=True):
        part.to_frame().to_csv(name, index=False)
    shop_fit.save("shop.probrec")

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_the_command_line_fits_what_python_fits(run):
    run("fit train.csv --model hpf -o new.probrec --set factors=8 hierarchical=False --chains 1 --seed 3")
    expected = pr.fit(pr.models.HPF(8, hierarchical=False), pr.read("train.csv"), chains=1, seed=3)
    os.remove("train.csv")
    pd.testing.assert_frame_equal(
        table(run("recommend new.probrec -n 3")), expected.recommend(n=3), check_dtype=False
    )
    scores = table(run("evaluate new.probrec test.csv")).set_index("metric")["value"].to_dict()
    assert scores == pytest.approx(pr.evaluate(expected, pr.read("test.csv")), abs=1e-6)


@pytest.mark.parametrize("listing", ["{}\n\n{}\n", "Item\n{}\n{}\n", "title;item\nx;{}\ny;{}\n"])
def test_users_candidates_and_exclusions(run, shop_fit, listing):
    best = shop_fit.recommend("c1", n=4)["item"].tolist()
    Path("items.txt").write_text(listing.format(*best[:2]))
    assert table(run("recommend shop.probrec --for c1 --candidates items.txt"))["item"].tolist() == best[:2]
    run("recommend shop.probrec -n 2 --for c1 c2 --for c3 --exclude items.txt -o out.parquet")
    lists = pd.read_parquet("out.parquet")
    assert (lists["item"].tolist()[:2], len(lists)) == (best[2:], 6)


def test_integer_ids_can_be_typed(run, small):
    pr.fit(pr.models.Popular(), small).save("numbers.probrec")
    Path("pairs.csv").write_text("3,7\n3,99\n")
    assert table(run("recommend numbers.probrec --for 3 -n 1"))["user"].tolist() == [3]
    assert run("predict numbers.probrec pairs.csv --skip-unknown") == "user,item,prediction\n3,7,0.0\n"


def test_other_commands(run, shop, shop_fit):
    assert table(run("predict shop.probrec test.csv"))["prediction"].tolist() == pytest.approx(
        shop_fit.predict(shop[1])["prediction"].tolist()
    )
    similar = table(run("similar shop.probrec sku1 -n 4"))["similar"]
    assert similar.tolist() == shop_fit.similar_items("sku1", 4)["similar"].tolist()
    assert len(table(run("factors shop.probrec -n 2"))) == 32
    lists = table(run("recommend shop.probrec --for c1 --rank-by 0.9 --interval 0.8"))
    pd.testing.assert_frame_equal(
        lists, shop_fit.recommend("c1", rank_by=0.9, interval=0.8), check_dtype=False
    )
    assert table(run("check shop.probrec"))["observed"][0] == shop[0].total
    assert "user_shape=0.1" in run("models")
    run("split train.csv --train a.tsv --test b.parquet --by user")
    assert len(pr.read("a.tsv")) + len(pr.read("b.parquet")) == len(shop[0])
    run("split train.csv --train a.csv --test b.csv --folds 2")
    assert Path("a-1.csv").read_text() == Path("b-2.csv").read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit nowhere.csv -o out", "nowhere.csv: No such file"),
        ("fit train.csv --value qty -o out", "No column 'qty'"),
        ("fit train.csv --model hfp -o out", "Did you mean 'hpf'"),
        ("fit train.csv --set factor=3 -o out", "Did you mean 'factors'"),
        ("fit train.csv --set factors=many -o out", "factors must be a whole number"),
        ("fit train.csv --set user_shape=0 -o out", "user_shape must be a positive number"),
        ("fit train.csv -o no/out", "folder no does not exist"),
        ("fit train.csv -o ./train.csv", "also reads"),
        ("split train.csv --train out --test out", "also reads or writes"),
        ("recommend shop.probrec --for c1 nobody -o out", "Unknown user id 'nobody'"),
        ("recommend shop.probrec -n 0 -o out", "n must be"),
        ("recommend shop.probrec -o shop.probrec", "also reads"),
        ("recommend train.csv -o out", "not a probrec model file"),
        ("recommend nowhere -o out", "nowhere: No such file"),
        ("evaluate shop.probrec test.csv --metrics ndgc", "Did you mean 'ndcg'"),
    ],
)
def test_bad_input_gets_a_message_and_touches_no_file(run, line, cause):
    Path("out").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run(line, status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_the_demo_beats_popularity(run):
    *_, hpf, popularity = run("demo").splitlines()
    assert float(hpf.split()[1]) > 2 * float(popularity.split()[1])


def test_help_and_import_load_nothing_heavy():
    script = "import sys, probrec.cli.main as m; m.build_parser(); print({'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_fitting_loads_no_arviz_and_changes_no_setting():
    script = """
import os, sys, jax, numpy
settings = lambda: (dict(jax.config.values), dict(os.environ), numpy.geterr())
jax.devices()
before = settings()
import probrec as pr
pr.fit(pr.models.HPF(2), pr.datasets.shop(20), chains=1, steps=1)
print(settings() == before, any(name.startswith("arviz") for name in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["True", "False"]


def test_the_report_keeps_titles_as_text(run, shop):
    attack = '<script>alert("x")</script> & $x$ 茶'
    pd.DataFrame({"item": shop[0].items.ids, "name": attack}).to_csv("items.csv", index=False)
    run("fit train.csv --items items.csv --text name -o titled --set factors=8 --chains 2")
    run("report titled -o report.html --test test.csv")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count(html.escape(attack)) == (8 + 3) * 6
    assert re.findall('src="(.{10})', page) == ["data:image"] * 3


def test_movielens_own_file(public, run):
    Path("ratings.dat").write_bytes(zipfile.ZipFile(pr.datasets.fetch("ml-1m")).read("ml-1m/ratings.dat"))
    run("fit ratings.dat -o films.probrec --chains 1 --steps 2")
    assert len(table(run("recommend films.probrec"))) == 60_400
