"""Whatever `encoder=` may be, as a matrix with a row for each item."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.text import pretrained
from probrec.text.lexicon import Bags
from probrec.text.pretrained import Pretrained
from probrec.text.word_vectors import SUFFIXES, WordVectors

MOST_WIDTH = 8192

# Items × features. A frame has the items' ids as its index.
Features = npt.ArrayLike | pd.DataFrame | sp.sparray | sp.spmatrix
TextFunction = Callable[[list[str]], Features]
# An encoder that can be applied to further items, so that a fit keeps it.
ReusableEncoder = WordVectors | Pretrained | TextFunction
# Whatever `encoder=` may be. A string is a path, or a name on the Hugging Face hub.
Encoder = str | PathLike[str] | ReusableEncoder | Features


def open_encoder(encoder: Any, bags: Bags) -> Any:
    """A file becomes its `WordVectors`, and a folder or a name on the hub a `Pretrained`."""
    if not isinstance(encoder, str | PathLike):
        return encoder
    path = Path(encoder).expanduser()
    if path.is_dir():
        return Pretrained.open(path)
    if path.exists() or path.suffix.lower() in SUFFIXES or not isinstance(encoder, str):
        return WordVectors.read(path, set(bags.words))
    return Pretrained.open(encoder)


def in_place_of(fitted: Any, given: Any) -> Any:
    """The encoder for new items. A pretrained model that has moved keeps the settings of the fit."""
    if isinstance(fitted, Pretrained) and isinstance(given, str | PathLike):
        return fitted.moved_to(given)
    return fitted if given is None else given


def encode(encoder: Any, titles: pd.Series, bags: Bags) -> np.ndarray:
    """A row of zeros says that the encoder knows nothing of an item."""
    if isinstance(encoder, WordVectors):
        return _directions(encoder.encode(bags))
    if isinstance(encoder, Pretrained):
        return _directions(pretrained.encode(encoder, titles.tolist())) * (titles != "").to_numpy()[:, None]
    if isinstance(encoder, pd.DataFrame):
        rows = Vocabulary(encoder.index, "item").match(titles.index)
        if (rows < 0).any():
            raise InputError(
                f"The encoder's frame has no row for the item {titles.index[rows < 0].tolist()[0]!r}."
            )
        encoder = encoder.iloc[rows]
    return _checked(encoder(titles.tolist()) if callable(encoder) else encoder, len(titles))


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-30))


def _checked(matrix: Any, n_items: int) -> np.ndarray:
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != n_items or not 0 < shape[1] <= MOST_WIDTH:
        raise InputError(
            f"The encoder must give a row of 1 to {MOST_WIDTH:,} numbers for each of the {n_items:,} items, "
            f"not the shape {shape}."
        )
    try:
        return np.asarray_chkfinite(matrix.toarray() if sp.issparse(matrix) else matrix, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The encoder must give finite numbers ({error}).") from None
