"""The cache of a pretrained encoder's results."""

import sqlite3
from contextlib import closing

import numpy as np

from probrec.text import encoding_cache


def test_a_full_disk_leaves_the_cache_of_encodings_usable(monkeypatch):
    def connect_with_little_room(*arguments, connect=sqlite3.connect, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 5")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_with_little_room)
    encoding_cache.write({b"small": np.ones((1, 4), np.float32)})
    encoding_cache.write({b"large": np.ones((100, 1000), np.float32)})
    assert list(encoding_cache.read([b"small", b"large"])) == [b"small"]


def test_the_cache_of_encodings_keeps_the_latest_within_its_size(cache, monkeypatch):
    monkeypatch.setattr(encoding_cache, "MAX_BYTES", 100_000)
    keys = [bytes([number]) for number in range(40)]
    for key in keys:
        encoding_cache.write({key: np.ones((1, 2500), np.float32)})
    kept = list(encoding_cache.read(keys))
    assert kept == keys[-len(kept) :]
    assert cache.stat().st_size < 120_000
    with closing(sqlite3.connect(cache)) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
