"""Model files of the present format."""

import io
import os
import stat
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FORMATS

import probrec as pr
from probrec.files import replacing
from probrec.serving import storage


@pytest.fixture
def saved(shop_fit, tmp_path):
    shop_fit.save(tmp_path / "shop.probrec")
    return tmp_path / "shop.probrec"


def test_a_loaded_fit_is_whole(shop_fit, saved):
    loaded = pr.load(saved)
    pd.testing.assert_frame_equal(loaded.recommend(), shop_fit.recommend())
    assert (loaded.observed != shop_fit.observed).nnz == 0
    assert loaded.training == shop_fit.training
    assert loaded.posterior.keys() == shop_fit.posterior.keys()
    for site, marginal in shop_fit.posterior.items():
        np.testing.assert_array_equal(loaded.posterior[site].variance, marginal.variance)


@given(
    st.lists(st.text(min_size=1), min_size=1, max_size=4, unique=True)
    | st.lists(st.integers(-(2**62), 2**62), min_size=1, max_size=4, unique=True)
)
def test_ids_keep_their_value_and_type(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("ids") / "model"
    pr.fit(pr.models.Popular(), pr.read(pd.DataFrame({"user": ids, "item": ids}))).save(path)
    assert pr.load(path).items.ids.tolist() == ids


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:20],
        lambda b: b[:-1],
        lambda b: b[:-999] + b"?" + b[-998:],
        lambda b: b"user,item",
    ],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(pr.InputError, match="damaged"):
        pr.load(saved)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_any_changed_byte_is_refused_or_harmless(tmp_path_factory, place, change):
    original, path = FORMATS / "v1.model", tmp_path_factory.mktemp("byte") / "model"
    raw = bytearray(original.read_bytes())
    raw[int(place * len(raw))] ^= change
    path.write_bytes(raw)
    with suppress(pr.InputError):
        pd.testing.assert_frame_equal(pr.load(path).recommend(), pr.load(original).recommend())


def test_a_fit_loads_in_a_new_process(shop_fit, saved):
    command = [sys.executable, "-m", "probrec", "recommend", saved, "--for", "c1", "c2"]
    lists = pd.read_csv(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    pd.testing.assert_frame_equal(lists, shop_fit.recommend(["c1", "c2"]), check_dtype=False)


def test_a_newer_version_is_refused(shop_fit, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        shop_fit.save(saved)
    with pytest.raises(pr.InputError, match="version 99"):
        pr.load(saved)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("result/scorer/item_factors", lambda x: x[:-1]),
        ("observed/indices", lambda x: x + 1000),
        ("result/posterior/user_factors/rate", lambda x: x[:, 1:]),
    ],
)
def test_false_sizes_are_refused(saved, name, change):
    record, arrays, _ = storage.read(saved)
    storage.write(saved, record, arrays | {name: change(arrays[name])})
    with pytest.raises(pr.InputError, match="not a consistent model file"):
        pr.load(saved)


def test_a_failed_write_leaves_the_old_file(shop_fit, saved, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        pr.fit(pr.models.Popular(), pr.datasets.shop(5)).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_replacing_keeps_permissions_and_links(saved):
    saved.chmod(0o600)
    link = saved.with_name("link")
    link.symlink_to(saved)
    with replacing(link) as stream:
        stream.write(b"new")
    assert (link.is_symlink(), saved.read_bytes(), stat.S_IMODE(saved.stat().st_mode)) == (
        True,
        b"new",
        0o600,
    )
