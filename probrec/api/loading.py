"""`load`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from probrec.api.code import Code
from probrec.api.fit import FileVersion, Fit
from probrec.api.model_file import read_fitted
from probrec.files import FilePath
from probrec.inference.options import FitOptions
from probrec.serving import storage
from probrec.text.encoders import Encoder

if TYPE_CHECKING:
    from probrec.inference.options import Guide, Optimizer
    from probrec.models.declared.variants import ModelLike


def load(
    path: FilePath,
    *,
    model: ModelLike | None = None,
    encoder: Encoder | None = None,
    guide: Guide | None = None,
    optimizer: Optimizer | None = None,
) -> Fit:
    """Open a file written by `Fit.save`. Unless a model is given, this imports neither JAX nor NumPyro.

    Args:
        model: A variant, a subclass or a model of your own again, for new users, updates, prior draws and
            a custom likelihood's checks; or a PFEP with your network, for new items.
        encoder: For new items: your function again, or a pretrained model that has moved.
        guide, optimizer: For new users and updates: those that the first fit was given.
    """
    checksum = storage.stated_checksum(path)
    contents = storage.read(path)
    if model is None:
        fitted = read_fitted(path, contents, encoder, is_subclass=False)
        restored = None
    else:
        from probrec.models.registry import restore_model, subclass_name

        subclass = subclass_name(model)
        fitted = read_fitted(path, contents, encoder, is_subclass=subclass is not None)
        restored = restore_model(fitted.training, model, records_subclass=contents.version > 1)
        fitted = fitted.with_training(subclass=subclass)
    code = Code.of(restored, FitOptions(guide=guide, optimizer=optimizer))
    return Fit(fitted, code, {Path(path).resolve(): FileVersion(checksum, len(fitted.stored_log))})
