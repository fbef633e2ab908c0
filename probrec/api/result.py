"""`Fit`: a fitted model, spoken to in raw ids."""

from typing import Any

from probrec.api.diagnosing import Diagnosing
from probrec.api.explaining import Explaining
from probrec.api.saving import read_fields, write_fit
from probrec.api.updating import Updating
from probrec.files import FilePath


class Fit(Explaining, Updating, Diagnosing):
    def save(self, path: FilePath) -> None:
        """Write one file that holds all of this fit, its ids and its training values."""
        write_fit(self, path)


def load(path: FilePath, *, model: Any = None, encoder: Any = None) -> Fit:
    """Open a file written by `Fit.save`.

    Args:
        model: A variant's function again, for prior draws and for a custom likelihood's checks; or a PFEP
            with your network, for new items.
        encoder: For new items: your function again, or a pretrained model that has moved.
    """
    return Fit(**read_fields(path, model, encoder))
