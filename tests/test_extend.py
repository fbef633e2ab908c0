"""A model that is defined outside the package, with its own engine, as docs/contributing.md shows it."""

import re
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import probrec as pr
from probrec import extend
from probrec.testing import Contract, planted


def documented_model():
    """The definitions in the page's example, without the lines that use them."""
    page = (ROOT / "docs" / "contributing.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)\ndata = ", page, re.DOTALL)[1], names)
    return names["PureSVD"]


PureSVD = documented_model()


class TestPureSVD(Contract):
    model = PureSVD(4)


def test_its_scores_and_a_new_users_are_the_exact_projection():
    train = planted()[0]
    fit = pr.fit(PureSVD(4), train, steps=60, chains=2)
    dense = train.matrix.toarray().astype(float)
    basis = np.linalg.svd(dense)[2][:4].T
    np.testing.assert_allclose(fit.scorer.scores(np.arange(120)), dense @ basis @ basis.T, atol=1e-4)

    items, scores = fit.recommend_one(history=["i1", "i6"], n=60)
    expected = basis[[1, 6]].sum(0) @ basis.T
    np.testing.assert_allclose(scores, expected[fit.items.indices(items)], atol=1e-4)
    assert fit.abilities == ("new users",)


def test_it_is_compared_and_tuned():
    train, test = planted()
    table = pr.compare([pr.models.Popular(), PureSVD(4)], train, test, steps=10).table
    assert table.loc["pure-svd", "ndcg@10"] > 2 * table.loc["popular", "ndcg@10"]
    assert pr.tune(PureSVD(1), train, test, space={"factors": [1, 4]}, trials=6).model == PureSVD(4)


def test_the_loop_gives_it_checkpoints_and_validation(tmp_path):
    train, test = planted()
    pr.fit(PureSVD(), train, steps=5, checkpoint=tmp_path)
    resumed = pr.fit(PureSVD(), train, steps=10, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(resumed.recommend(), pr.fit(PureSVD(), train, steps=10).recommend())
    assert pr.fit(PureSVD(), train, validation=test).training.stopped_by == ["validation"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dropout": 0.1}, "pure-svd takes no dropout"),
        ({"method": "svi"}, "It is fitted by 'subspace'"),
        ({"stream": True}, "streaming"),
    ],
)
def test_what_its_engine_does_not_take_is_refused(options, cause):
    with pytest.raises(pr.InputError, match=cause):
        pr.fit(PureSVD(), planted()[0], **options)


def test_a_subclass_inherits_no_hand_written_engine():
    class Other(PureSVD):
        pass

    with pytest.raises(pr.InputError, match="Other has no engine"):
        pr.fit(Other(), planted()[0])


def test_a_refit_after_loading_needs_its_code(tmp_path):
    train, test = planted()
    pr.fit(PureSVD(4), train).save(tmp_path / "model")
    with pytest.raises(pr.InputError, match="own code again"):
        pr.load(tmp_path / "model").update(test)
    with pytest.raises(pr.InputError, match="holds a pure-svd, and model= is a Popular"):
        pr.load(tmp_path / "model", model=pr.models.Popular())
    updated = pr.load(tmp_path / "model", model=PureSVD()).update(test)
    assert updated.model == PureSVD(4)
    assert updated.observed.nnz == len(train) + len(test)


def test_a_file_names_the_class_that_it_lacks_and_imports_nothing(tmp_path):
    pr.fit(PureSVD(4), planted()[0]).save(tmp_path / "model")
    command = [sys.executable, "-m", "probrec", "recommend", tmp_path / "model"]
    assert (
        "holds a Projection. Import the module"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )


@dataclass(frozen=True)
class CoOccurrence(extend.Model):
    """Computed in one go, into a built-in kind of result."""

    name = "co-occurrence"

    @property
    def engines(self):
        return {"count": extend.EngineSpec(self.count)}

    def count(self, data, options):
        used = data.matrix.sign()
        return extend.Trained(self, extend.ItemWeights.of(data.matrix, (used.T @ used).tocsr()))


class TestCoOccurrence(Contract):
    model = CoOccurrence()

    def test_the_kind_of_result_brings_its_abilities(self):
        assert self.loaded().abilities == ("new users", "explanations")


def test_a_result_that_holds_code_is_refused_when_saved(tmp_path):
    @dataclass(frozen=True)
    class WithCode(extend.Result):
        function: object

    fit = pr.fit(CoOccurrence(), planted()[0])
    fit = replace(fit, fitted=replace(fit.fitted, result=WithCode(fit.scorer, len)))
    with pytest.raises(pr.InputError, match="cannot hold result/function"):
        fit.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
