"""A pretrained encoder's results on disk. They only save time, so a fault of the cache is passed over."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from probrec.files import cache_folder

MOST_BYTES = 2 << 30
_SECONDS_OF_WAITING = 60  # for another process's write


def read(keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
    """Those that the cache holds."""
    found = {}
    with _passing_over_faults(), closing(_connect()) as database:
        for key in keys:
            for rows, raw in database.execute("SELECT rows, state FROM states WHERE key = ?", [key]):
                found[key] = np.frombuffer(raw, np.float32).reshape(rows, -1)
    return found


def write(states: Mapping[bytes, np.ndarray]) -> None:
    """Each is a float32 matrix. A full cache first gives up the older half of its entries."""
    entries = [(key, len(state), state.tobytes()) for key, state in states.items()]
    with _passing_over_faults(), closing(_connect()) as database, database:
        if _bytes_in_use(database) > MOST_BYTES:
            middle = "SELECT (min(rowid) + max(rowid)) / 2 FROM states"
            database.execute(f"DELETE FROM states WHERE rowid <= ({middle})")
        database.executemany("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", entries)


def _path() -> Path:
    return cache_folder() / "encodings.sqlite"


def _connect() -> sqlite3.Connection:
    _path().parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(_path(), timeout=_SECONDS_OF_WAITING)
    try:
        database.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, rows INT, state BLOB)")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free_pages, page_size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free_pages) * page_size


@contextmanager
def _passing_over_faults() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError):  # read-only, full or busy
        pass
    except sqlite3.DatabaseError:  # damaged, so the next write starts a new one
        with suppress(OSError):
            _path().unlink()
