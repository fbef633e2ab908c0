import subprocess
import sys

import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.sparse as sp

import probrec as pr
from probrec.inference import loop
from probrec.models import HPF, MF, NeuMF
from probrec.testing import planted


def assert_same(fit, other):
    for site, q in fit.posterior.items():
        np.testing.assert_array_equal(q.mean, other.posterior[site].mean)
    assert fit.training == other.training


@pytest.fixture
def windows(monkeypatch):
    """The windows taken. Past `most` of them, it is as if Ctrl-C were pressed."""

    class Windows(list):
        most = np.inf

    taken, take = Windows(), loop._Chain.take_window

    def counted(*arguments):
        if len(taken) >= taken.most:
            raise KeyboardInterrupt
        taken.append(take(*arguments))

    monkeypatch.setattr(loop._Chain, "take_window", counted)
    monkeypatch.setattr("probrec.inference.checkpoints._WORK_PER_SAVE", 0)
    return taken


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (HPF(6), {"chains": 2, "validation": planted()[1]}),
        (HPF(6).with_priors(item_rate=dist.LogNormal(0, 1)), {"chains": 1, "steps": 60}),
        (MF(4), {}),
        (NeuMF(), {"steps": 6}),
    ],
)
def test_an_interrupted_fit_resumes_to_the_same_bits(model, options, tmp_path, windows):
    train = planted(model.predicts_ratings)[0]
    unbroken, needed = pr.fit(model, train, **options), len(windows)
    windows.most = 2 * needed - 2
    with pytest.raises(KeyboardInterrupt):
        pr.fit(model, train, checkpoint=tmp_path, **options)
    windows.most = 2 * needed
    assert_same(pr.fit(model, train, checkpoint=tmp_path, **options), unbroken)


def test_fifty_steps_and_fifty_more_are_a_hundred(tmp_path, windows):
    train, options = planted()[0], {"chains": 2, "dropout": 0.2}
    pr.fit(HPF(6), train, steps=50, checkpoint=tmp_path, **options)
    longer = pr.fit(HPF(6), train, steps=100, checkpoint=tmp_path, **options)
    assert len(windows) == 2 * 100 / 5
    assert_same(longer, pr.fit(HPF(6), train, steps=100, **options))
    other = planted()[1]
    assert_same(
        *(pr.fit(HPF(6), other, steps=100, checkpoint=folder, **options) for folder in (tmp_path, None))
    )


@pytest.mark.slow
def test_a_killed_process_resumes(tmp_path):
    script = (
        "import os, sys, probrec as pr\n"
        "rename = os.replace\n"
        "os.replace = lambda a, b: os._exit(9) if str(b).endswith('-1.checkpoint') else rename(a, b)\n"
        "pr.fit(pr.models.HPF(6), pr.testing.planted()[0], chains=2, checkpoint=sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path], check=False).returncode == 9
    assert len(list(tmp_path.glob("*.checkpoint"))) == 1
    assert_same(*(pr.fit(HPF(6), planted()[0], chains=2, checkpoint=folder) for folder in (tmp_path, None)))
    assert len(list(tmp_path.glob("*.checkpoint"))) == 2


def test_a_fit_that_cannot_fit_is_refused_at_once():
    data = pr.Interactions.from_sparse(sp.eye_array(10**6))
    with pytest.raises(pr.InputError, match=r"needs about [\d,.]+ GB.*fewer factors or chains"):
        pr.fit(HPF(4096), data, chains=64)
