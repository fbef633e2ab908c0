"""Public data sets: where each lives, and how its archive is laid out."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pandas as pd
import scipy.sparse as sp

from probrec.data.interactions import Interactions
from probrec.data.io.reading import read
from probrec.data.labels import Labels
from probrec.errors import InputError, check_choice, optional
from probrec.files import cache_folder


class Archive:
    """A zip file whose members are found by their own name, whatever folder holds them."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive, self.path = archive, archive.filename
        self._members = {PurePosixPath(member).name: member for member in archive.namelist()}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __getitem__(self, name: str) -> bytes:
        if name not in self:
            raise InputError(f"{self._archive.filename} holds no {name}.")
        return self._archive.read(self._members[name])

    def lines(self, name: str) -> list[str]:
        return [line.decode("latin-1") for line in self[name].splitlines()]

    def table(self, name: str, separator: str, columns: list[str]) -> pd.DataFrame:
        rows = [line.split(separator)[: len(columns)] for line in self.lines(name) if line]
        return pd.DataFrame(rows, columns=columns)


@dataclass(frozen=True)
class Source:
    credit: str
    url: str | None
    read: Callable[[Archive], Interactions] | None
    checksum: str | None = None


def _titled(data: Interactions, titles: dict[str, str]) -> Interactions:
    return replace(data, titles=pd.Series(titles).reindex(data.items.ids, fill_value=""))


def _described(data: Interactions, movies: pd.DataFrame) -> Interactions:
    """From a table of ids, titles, and then genres."""
    labels = Labels.of(movies.iloc[:, 2:].set_axis(movies.iloc[:, 0]), "item")
    return replace(_titled(data, dict(movies.iloc[:, :2].to_numpy())), features=labels)


def _movielens_100k(archive: Archive) -> Interactions:
    genres = [line.partition("|")[0] for line in archive.lines("u.genre") if line]
    movies = archive.table("u.item", "|", ["item", "title", "date", "video", "address", *genres])
    users = archive.table("u.user", "|", ["user", "age", "gender", "occupation"])
    data = read(archive["u.data"], feedback="ratings", users=users)
    return _described(data, movies[["item", "title", *genres]])


def _movielens_1m(archive: Archive) -> Interactions:
    users = archive.table("users.dat", "::", ["user", "gender", "age", "occupation"])
    data = read(archive["ratings.dat"], feedback="ratings", users=users)
    return _described(data, archive.table("movies.dat", "::", ["item", "title", "genre"]))


def _movielens_plots(archive: Archive) -> Interactions:
    """ML-1M, with plots in place of titles."""
    plots = archive.table("ml_plot.dat", "::", ["item", "text"]).set_index("item")["text"]
    return _titled(load("ml-1m"), plots.to_dict())


def _movielens_latest(archive: Archive) -> Interactions:
    movies = pd.read_csv(io.BytesIO(archive["movies.csv"]), dtype=str)
    data = read(archive["ratings.csv"])
    return _described(data, movies)


def _item_lists(lines: list[str]) -> Interactions:
    """Line n holds one leading number, and then the items of user n."""
    lists = [line.split()[1:] for line in lines]
    users = np.repeat(np.arange(len(lists)), [len(items) for items in lists])
    matrix = sp.coo_array((np.ones(len(users)), (users, [int(item) for items in lists for item in items])))
    user_ids, item_ids = (np.arange(size).astype(str) for size in matrix.shape)
    return Interactions.from_sparse(matrix, users=user_ids, items=item_ids)


def _citeulike_a(archive: Archive) -> Interactions:
    if "raw-data.csv" in archive:
        titles = pd.read_csv(io.BytesIO(archive["raw-data.csv"]), encoding="latin-1")["raw.title"].tolist()
    else:
        titles = archive.lines("citeutitles.txt")
    return _titled(_item_lists(archive.lines("users.dat")), {str(n): title for n, title in enumerate(titles)})


def _citeulike_t(archive: Archive) -> Interactions:
    """A line of mult.dat holds one leading number, and then pairs of word:count."""
    bags, words = archive.lines("mult.dat"), archive.lines("vocabulary.dat")
    pairs = np.array(" ".join(bag.partition(" ")[2] for bag in bags).replace(":", " ").split(), int)
    starts = np.cumsum([0, *(bag.count(":") for bag in bags)])
    counts = sp.csr_array((pairs[1::2], pairs[::2], starts), (len(bags), len(words)))
    return _item_lists(archive.lines("users.dat")).with_words(counts, words=words, items=range(len(bags)))


def _gowalla(archive: Archive) -> Interactions:
    parts = [_item_lists(archive.lines(name)).to_frame() for name in ("train.txt", "test.txt")]
    return read(pd.concat(parts))


def _depaulmovie(archive: Archive) -> Interactions:
    return read(archive["ratings.txt"], context=["Time", "Location", "Companion"])


def _incarmusic(archive: Archive) -> Interactions:
    optional("openpyxl", "excel")
    rows = pd.read_excel(io.BytesIO(archive["Data_InCarMusic.xlsx"]), dtype=str).rename(columns=str.strip)
    return read(rows, context=list(rows.columns[3:]))


def _online_retail(archive: Archive) -> Interactions:
    columns: Any = {"user": "CustomerID", "item": "StockCode", "value": "Quantity", "time": "InvoiceDate"}
    return read(archive.path, **columns, text="Description")


_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_CITEULIKE = "https://github.com/js05212/citeulike-{}/archive/refs/heads/master.zip"
_CARSKIT = "https://github.com/irecsys/CARSKit/raw/master/context-aware_data_sets"

SOURCES = {
    "ml-100k": Source(
        "GroupLens",
        f"{_GROUPLENS}/ml-100k.zip",
        _movielens_100k,
        "md5:0e33842e24a9c977be4e0107933c0723",
    ),
    "ml-1m": Source(
        "GroupLens",
        f"{_GROUPLENS}/ml-1m.zip",
        _movielens_1m,
        "md5:c4d9eecfca2ab87c1945afe126590906",
    ),
    "ml-latest-small": Source("GroupLens", f"{_GROUPLENS}/ml-latest-small.zip", _movielens_latest),
    "ml-plots": Source("GroupLens; plots by Kim et al. 2016, as Cornac keeps them", None, _movielens_plots),
    "filmtrust": Source(
        "Guo, Zhang and Yorke-Smith 2013",
        "https://static.preferred.ai/cornac/datasets/filmtrust/filmtrust.zip",
        lambda archive: read(archive["ratings.txt"], feedback="ratings"),
    ),
    "citeulike-a": Source("Wang, Chen and Li 2013", _CITEULIKE.format("a"), _citeulike_a),
    "citeulike-t": Source("Wang, Chen and Li 2013", _CITEULIKE.format("t"), _citeulike_t),
    "depaulmovie": Source(
        "Zheng, Mobasher and Burke 2015", f"{_CARSKIT}/Movie_DePaulMovie.zip", _depaulmovie
    ),
    "incarmusic": Source("Baltrunas et al. 2011", f"{_CARSKIT}/Music_InCarMusic.zip", _incarmusic),
    "gowalla": Source("SNAP, as prepared for LightGCN", None, _gowalla),
    "online-retail": Source(
        "Chen, Sain and Guo 2012, UCI repository",
        None,
        _online_retail,
    ),
    "glove.6B": Source("Pennington et al. 2014", "https://nlp.stanford.edu/data/glove.6B.zip", None),
}


def fetch(name: str) -> Path:
    """The path of a set's archive: NAME.zip in the folder `PROBREC_DATA`, or else a cached download."""
    check_choice("data set", name, SOURCES)
    source, folder = SOURCES[name], os.environ.get("PROBREC_DATA")
    if folder and (local := Path(folder, f"{name}.zip")).is_file():
        return local
    by_hand = f"Put {name}.zip in a folder, and name that folder in PROBREC_DATA."
    if source.url is None:
        raise InputError(f"{name} has no download address. {by_hand}")

    import pooch

    def download(url: str, draft: str, cache: object) -> None:
        pooch.HTTPDownloader(timeout=30)(url, draft, cache)
        if not is_zipfile(draft):  # an error page must not enter the cache
            raise ValueError("the answer is not a zip file")

    try:
        return Path(
            pooch.retrieve(source.url, source.checksum, f"{name}.zip", cache_folder(), downloader=download)
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Could not download {source.url}: {error}\n{by_hand}") from None


def load(name: str) -> Interactions:
    """A public set's rows in file order, with ids as text, and with titles where it has them."""
    check_choice("data set", name, [known for known, source in SOURCES.items() if source.read])
    path, reader = fetch(name), SOURCES[name].read
    assert reader is not None
    try:
        with ZipFile(path) as archive:
            return reader(Archive(archive))
    except BadZipFile as error:
        raise InputError(f"{path} is damaged: {error}") from None
