"""The public sets: downloading them, and reading their archives."""

import hashlib
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import probrec as pr


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve a made-up archive on loopback in place of a set's own address."""
    site = tmp_path / "site"
    site.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    monkeypatch.delenv("PROBREC_DATA", raising=False)
    monkeypatch.setenv("PROBREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(name, members, checked=True):
        path = site / "set.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for member, text in members.items():
                archive.writestr(member, text.encode("latin-1"))
        checksum = f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}" if checked else None
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        monkeypatch.setitem(
            pr.datasets.SOURCES, name, replace(pr.datasets.SOURCES[name], url=url, checksum=checksum)
        )
        return path

    yield publish
    server.shutdown()
    server.server_close()


FILMS = {
    "ml-1m/ratings.dat": "1::5::4::10\n2::6::3::11\n",
    "ml-1m/movies.dat": "5::Été: 2 (1990)::Drama\n7::Up::Drama\n",
    "ml-1m/users.dat": "1::F::1::10::48067\n2::F::56::16::70072\n",
}


def test_a_download_is_cached(publish):
    served = publish("ml-1m", FILMS)
    assert pr.datasets.load("ml-1m").titles.to_dict() == {"5": "Été: 2 (1990)", "6": ""}
    served.unlink()
    assert pr.datasets.load("ml-1m").values.tolist() == [4, 3]


def test_the_publishers_layout_of_citeulike(publish):
    titles = '"doc.id","title","citeulike.id","raw.title","raw.abstract"\n1,"a",7,"A","x"\n2,"b",8,"B","y"\n'
    publish("citeulike-a", {"master/users.dat": "2 1 0\n1 1\n", "master/raw-data.csv": titles})
    data = pr.datasets.load("citeulike-a")
    assert (len(data), data.titles.to_dict()) == (3, {"0": "A", "1": "B"})


@pytest.mark.parametrize("fault", ["changed", "not a zip", "gone"])
def test_a_bad_download_is_refused_and_not_kept(publish, tmp_path, fault):
    served = publish("ml-1m", FILMS, checked=fault == "changed")
    if fault == "gone":
        served.unlink()
    else:
        served.write_bytes(served.read_bytes() + b"!" if fault == "changed" else b"<html>")
    with pytest.raises(pr.InputError, match="Could not download"):
        pr.datasets.load("ml-1m")
    assert not list(tmp_path.glob("cache/*"))


def test_a_misspelt_name():
    with pytest.raises(pr.InputError, match="Did you mean 'ml-100k'"):
        pr.datasets.load("ml100k")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("ml-100k", (100_000, 943)),
        ("ml-1m", (1_000_209, 6_040)),
        ("ml-latest-small", (100_836, 610)),
        ("filmtrust", (35_497, 1_508)),
        ("citeulike-a", (204_986, 5_551)),
        ("citeulike-t", (134_860, 7_947)),
        ("depaulmovie", (5_043, 97)),
        ("incarmusic", (4_012, 42)),
        ("gowalla", (1_027_370, 29_858)),
    ],
)
def test_published_sizes(public, name, size):
    data = public(name)
    assert (len(data), data.n_users) == size
