"""`Fit`: a fitted model, spoken to in raw ids."""

from pathlib import Path
from typing import Any

from probrec.api.diagnosing import Diagnosing
from probrec.api.explaining import Explaining
from probrec.api.saving import read_fields, write_fit
from probrec.api.updating import Updating
from probrec.errors import InputError
from probrec.files import FilePath, locked
from probrec.serving.storage import stated_checksum


class Fit(Explaining, Updating, Diagnosing):
    def save(self, path: FilePath) -> None:
        """Write one file that holds all of this fit, its ids and its log.

        An update is not written over the file that it began from if another program has replaced that since.
        """
        assert self.stored_log is not None
        target, rows = Path(path).resolve(), len(self.stored_log)
        if target not in self.versions:
            write_fit(self, path)
            return
        with locked(path):
            checksum, rows_then = self.versions[target]
            if rows > rows_then and stated_checksum(path) not in (checksum, None):
                raise InputError(f"{path} has changed since it was loaded. Load it, and update it again.")
            self.versions[target] = write_fit(self, path), rows


def load(
    path: FilePath, *, model: Any = None, encoder: Any = None, guide: Any = None, optimizer: Any = None
) -> Fit:
    """Open a file written by `Fit.save`.

    Args:
        model: A variant or a subclass again, for updates, prior draws and a custom likelihood's checks; or a
            PFEP with your network, for new items.
        encoder: For new items: your function again, or a pretrained model that has moved.
        guide, optimizer: For a refit: those that the first fit was given.
    """
    checksum, parts = stated_checksum(path), read_fields(path, model, encoder)
    code = {name: x for name, x in {"guide": guide, "optimizer": optimizer}.items() if x is not None}
    return Fit(**parts, unsaved=code, versions={Path(path).resolve(): (checksum, len(parts["stored_log"]))})
