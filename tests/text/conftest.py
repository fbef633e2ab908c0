import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with an empty cache of encodings, in this file."""
    monkeypatch.setenv("PROBREC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "encodings.sqlite"
