"""The files that a path, a folder, a pattern or a list of these stands for."""

import glob
import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePath
from urllib.parse import unquote

from probrec.data.io import suffixes
from probrec.data.io.sources import Paths
from probrec.errors import InputError

_NOT_DATA = re.compile(r"[._]|~\$|readme|licen[cs]e", re.IGNORECASE)  # how such names begin


@dataclass(frozen=True)
class InputFile:
    path: PurePath
    inner: PurePath | None = None  # its path within the folder or archive where it was found
    is_table: bool = True  # a file that is no table is passed over, and named in a note

    @property
    def format_suffix(self) -> str:
        """The suffix of the table inside any compression: .csv for log.csv.gz."""
        is_compressed = self.path.suffix.lower() in suffixes.CODECS
        name = self.path.stem if is_compressed else self.path.name
        return PurePath(name).suffix.lower()

    @property
    def partition(self) -> dict[str, str]:
        """The columns that its folders stand for, as in year=2024/part-0.parquet."""
        if self.inner is None:
            return {}
        pairs = [folder.split("=", 1) for folder in self.inner.parent.parts if "=" in folder]
        return {unquote(name): unquote(value) for name, value in pairs}


def find(paths: Paths) -> list[InputFile]:
    """Each file once, in the order given, and in natural order within a folder or a pattern."""
    if isinstance(paths, str | PathLike):
        paths = [paths]
    found: dict[Path, InputFile] = {}
    for path in paths:
        files = _expand(Path(path).expanduser())
        if not any(file.is_table for file in files):
            raise InputError(f"{path} holds or matches no table.")
        for file in files:
            real_path = Path(file.path).resolve()
            if file.is_table or real_path not in found:
                found[real_path] = file
    return list(found.values())


def has_table_name(inner: PurePath) -> bool:
    """Whether a file that a folder or an archive holds at this path should be read."""
    if any(folder.startswith((".", "_")) for folder in inner.parent.parts):
        return False
    return inner.suffix.lower() in suffixes.TABLES and not _NOT_DATA.match(inner.name)


def natural_order(path: PurePath) -> list[str | int]:
    """A sorting key by which day2 comes before day10."""
    pieces = re.split(r"([0-9]+)", str(path))  # text and digits alternate
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]


def _expand(path: Path) -> list[InputFile]:
    if path.is_dir():
        return _files_in_folder(path, root=path)
    if not path.exists() and _is_pattern(path):
        return _files_matching(path)
    return [InputFile(path)]


def _is_pattern(path: Path) -> bool:
    return glob.escape(str(path)) != str(path)


def _files_in_folder(folder: Path, root: Path) -> list[InputFile]:
    if (folder / "_delta_log").is_dir():
        raise InputError(f"{folder} is a Delta table, whose files include deleted rows. Export it first.")
    files = []
    for path in sorted(folder.iterdir(), key=natural_order):
        if path.is_dir() and not _NOT_DATA.match(path.name) and not _links_to_ancestor(path):
            files += _files_in_folder(path, root)
        else:
            inner = path.relative_to(root)
            files.append(InputFile(path, inner, is_table=path.is_file() and has_table_name(inner)))
    return files


def _links_to_ancestor(path: Path) -> bool:
    """A walk that followed such a link would never end."""
    if not path.is_symlink():
        return False
    link = path.parent.resolve() / path.name
    return path.resolve() in link.parents


def _files_matching(pattern: Path) -> list[InputFile]:
    root = next(folder for folder in pattern.parents if not _is_pattern(folder))
    matches = map(Path, glob.glob(str(pattern), recursive=True))
    files = []
    for path in sorted(matches, key=natural_order):
        if path.is_dir():
            files += _files_in_folder(path, root)
            continue
        inner = path.relative_to(root)
        # Any pattern narrower than * asks for the files that it matches, whatever their suffix is.
        is_asked_for = pattern.name != "*" and not path.name.startswith(("_", "~$"))
        is_bare = not path.suffix and not _NOT_DATA.match(path.name)
        files.append(InputFile(path, inner, is_table=is_asked_for or is_bare or has_table_name(inner)))
    return files
