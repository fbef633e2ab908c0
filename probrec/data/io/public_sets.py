"""Public data sets: where each lives, and how its archive is laid out."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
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

    def __init__(self, zip_file: ZipFile, path: Path) -> None:
        self.path = path
        self._zip_file = zip_file
        self._members = {PurePosixPath(member).name: member for member in zip_file.namelist()}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def __getitem__(self, name: str) -> bytes:
        if name not in self:
            raise InputError(f"{self.path} holds no {name}.")
        return self._zip_file.read(self._members[name])

    def open(self, name: str) -> io.BytesIO:
        return io.BytesIO(self[name])

    def lines(self, name: str) -> list[str]:
        return [line.decode("latin-1") for line in self[name].splitlines()]

    def table(self, name: str, separator: str, columns: list[str]) -> pd.DataFrame:
        """The first columns of a member that has no header and no quotes."""
        rows = [line.split(separator)[: len(columns)] for line in self.lines(name) if line]
        return pd.DataFrame(rows, columns=columns)


@dataclass(frozen=True)
class Source:
    credit: str
    url: str | None  # None if the user must supply the archive
    read: Callable[[Archive], Interactions] | None  # None if the archive holds no interactions
    checksum: str | None = None


def _with_titles(data: Interactions, titles: dict[str, str]) -> Interactions:
    return replace(data, titles=pd.Series(titles).reindex(data.items.ids, fill_value=""))


def _with_movies(data: Interactions, movies: pd.DataFrame) -> Interactions:
    """The columns of `movies` are the id, the title, and then the genres."""
    titles = dict(movies.iloc[:, :2].to_numpy())
    genres = movies.iloc[:, 2:].set_axis(movies.iloc[:, 0])
    return replace(_with_titles(data, titles), features=Labels.of(genres, "item"))


def _from_item_lists(lines: list[str]) -> Interactions:
    """Line n holds one leading number, and then the items of user n."""
    item_lists = [line.split()[1:] for line in lines]
    users = np.repeat(np.arange(len(item_lists)), [len(item_list) for item_list in item_lists])
    items = [int(item) for item_list in item_lists for item in item_list]
    matrix = sp.coo_array((np.ones(len(users)), (users, items)))
    n_users, n_items = matrix.shape
    return Interactions.from_sparse(
        matrix, users=np.arange(n_users).astype(str), items=np.arange(n_items).astype(str)
    )


def _word_counts(bags: list[str], n_words: int) -> sp.csr_array:
    """Items × words. An item's line holds one leading number, and then pairs of word:count."""
    all_pairs = " ".join(bag.partition(" ")[2] for bag in bags)
    numbers = np.array(all_pairs.replace(":", " ").split(), int)
    word_index = numbers[::2]
    counts = numbers[1::2]
    row_starts = np.cumsum([0, *(bag.count(":") for bag in bags)])
    return sp.csr_array((counts, word_index, row_starts), (len(bags), n_words))


def _movielens_100k(archive: Archive) -> Interactions:
    genres = [line.partition("|")[0] for line in archive.lines("u.genre") if line]
    movies = archive.table("u.item", "|", ["item", "title", "date", "video", "address", *genres])
    users = archive.table("u.user", "|", ["user", "age", "gender", "occupation"])
    data = read(archive["u.data"], feedback="ratings", users=users)
    return _with_movies(data, movies[["item", "title", *genres]])


def _movielens_1m(archive: Archive) -> Interactions:
    users = archive.table("users.dat", "::", ["user", "gender", "age", "occupation"])
    data = read(archive["ratings.dat"], feedback="ratings", users=users)
    movies = archive.table("movies.dat", "::", ["item", "title", "genre"])
    return _with_movies(data, movies)


def _movielens_plots(archive: Archive) -> Interactions:
    """ML-1M, with plots in place of titles."""
    plots = archive.table("ml_plot.dat", "::", ["item", "text"]).set_index("item")["text"]
    return _with_titles(load("ml-1m"), plots.to_dict())


def _movielens_latest(archive: Archive) -> Interactions:
    movies = pd.read_csv(archive.open("movies.csv"), dtype=str)
    data = read(archive["ratings.csv"])
    return _with_movies(data, movies)


def _filmtrust(archive: Archive) -> Interactions:
    return read(archive["ratings.txt"], feedback="ratings")


def _citeulike_a(archive: Archive) -> Interactions:
    if "raw-data.csv" in archive:
        titles = pd.read_csv(archive.open("raw-data.csv"), encoding="latin-1")["raw.title"].tolist()
    else:
        titles = archive.lines("citeutitles.txt")
    data = _from_item_lists(archive.lines("users.dat"))
    return _with_titles(data, {str(item): title for item, title in enumerate(titles)})


def _citeulike_t(archive: Archive) -> Interactions:
    bags = archive.lines("mult.dat")
    words = archive.lines("vocabulary.dat")
    data = _from_item_lists(archive.lines("users.dat"))
    return data.with_words(_word_counts(bags, len(words)), words=words, items=range(len(bags)))


def _gowalla(archive: Archive) -> Interactions:
    parts = [_from_item_lists(archive.lines(name)).to_frame() for name in ("train.txt", "test.txt")]
    return read(pd.concat(parts))


def _depaulmovie(archive: Archive) -> Interactions:
    return read(archive["ratings.txt"], context=["Time", "Location", "Companion"])


def _incarmusic(archive: Archive) -> Interactions:
    optional("openpyxl", "excel")
    rows = pd.read_excel(archive.open("Data_InCarMusic.xlsx"), dtype=str).rename(columns=str.strip)
    return read(rows, context=list(rows.columns[3:]))


def _online_retail(archive: Archive) -> Interactions:
    return read(
        archive.path,
        user="CustomerID",
        item="StockCode",
        value="Quantity",
        time="InvoiceDate",
        text="Description",
    )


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
        _filmtrust,
    ),
    "citeulike-a": Source("Wang, Chen and Li 2013", _CITEULIKE.format("a"), _citeulike_a),
    "citeulike-t": Source("Wang, Chen and Li 2013", _CITEULIKE.format("t"), _citeulike_t),
    "depaulmovie": Source(
        "Zheng, Mobasher and Burke 2015", f"{_CARSKIT}/Movie_DePaulMovie.zip", _depaulmovie
    ),
    "incarmusic": Source("Baltrunas et al. 2011", f"{_CARSKIT}/Music_InCarMusic.zip", _incarmusic),
    "gowalla": Source("SNAP, as prepared for LightGCN", None, _gowalla),
    "online-retail": Source("Chen, Sain and Guo 2012, UCI repository", None, _online_retail),
    "glove.6B": Source("Pennington et al. 2014", "https://nlp.stanford.edu/data/glove.6B.zip", None),
}


def fetch(name: str) -> Path:
    """The path of a set's archive: NAME.zip in the folder `PROBREC_DATA`, or else a cached download."""
    check_choice("data set", name, SOURCES)
    folder = os.environ.get("PROBREC_DATA")
    if folder:
        local = Path(folder, f"{name}.zip")
        if local.is_file():
            return local

    source = SOURCES[name]
    advice = f"Put {name}.zip in a folder, and name that folder in PROBREC_DATA."
    if source.url is None:
        raise InputError(f"{name} has no download address. {advice}")
    try:
        return _download(source.url, source.checksum, f"{name}.zip")
    except (OSError, ValueError) as error:
        raise InputError(f"Could not download {source.url}: {error}\n{advice}") from None


def _download(url: str, checksum: str | None, file_name: str) -> Path:
    """Download a zip file into the cache, unless it is there already."""
    import pooch

    def download_zip(url: str, draft: str, cache: object) -> None:
        pooch.HTTPDownloader(timeout=30)(url, draft, cache)
        if not is_zipfile(draft):  # an error page must not enter the cache
            raise ValueError("the answer is not a zip file")

    return Path(pooch.retrieve(url, checksum, file_name, cache_folder(), downloader=download_zip))


def load(name: str) -> Interactions:
    """A public set's rows in file order, with ids as text, and with titles where it has them."""
    readers = {known: source.read for known, source in SOURCES.items() if source.read is not None}
    check_choice("data set", name, readers)
    path = fetch(name)
    try:
        with ZipFile(path) as zip_file:
            return readers[name](Archive(zip_file, path))
    except BadZipFile as error:
        raise InputError(f"{path} is damaged: {error}") from None
