"""A pretrained encoder's results on disk. They only save time, so a fault of the cache is ignored."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from probrec.files import cache_folder

MAX_BYTES = 2 << 30
_TIMEOUT_SECONDS = 60  # for another process's write


def read(keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
    """The matrices of those keys that the cache holds."""
    found = {}
    with _ignoring_faults(), closing(_connect()) as database:
        for key in keys:
            entry = database.execute("SELECT rows, state FROM states WHERE key = ?", [key]).fetchone()
            if entry is not None:
                n_rows, raw = entry
                found[key] = np.frombuffer(raw, np.float32).reshape(n_rows, -1)
    return found


def write(states: Mapping[bytes, np.ndarray]) -> None:
    """Store float32 matrices by key. A full cache first gives up the older half of its entries."""
    entries = [(key, len(state), state.tobytes()) for key, state in states.items()]
    with _ignoring_faults(), closing(_connect()) as database, database:
        if _bytes_in_use(database) > MAX_BYTES:
            middle = "SELECT (min(rowid) + max(rowid)) / 2 FROM states"
            database.execute(f"DELETE FROM states WHERE rowid <= ({middle})")
        database.executemany("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", entries)


def _path() -> Path:
    return cache_folder() / "encodings.sqlite"


def _connect() -> sqlite3.Connection:
    _path().parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(_path(), timeout=_TIMEOUT_SECONDS)
    try:
        database.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, rows INT, state BLOB)")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _bytes_in_use(database: sqlite3.Connection) -> int:
    def pragma(name: str) -> int:
        return database.execute(f"PRAGMA {name}").fetchone()[0]

    return (pragma("page_count") - pragma("freelist_count")) * pragma("page_size")


@contextmanager
def _ignoring_faults() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError):  # The cache is read-only, full or busy.
        pass
    except sqlite3.DatabaseError:  # The cache is damaged, so the next write must start a new one.
        with suppress(OSError):
            _path().unlink()
