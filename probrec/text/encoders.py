"""Whatever `encoder=` may be, and how each kind gives a matrix with a row for each item."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy.sparse as sp

from probrec.data.lexicon import Bags
from probrec.data.vocabulary import Vocabulary
from probrec.errors import InputError
from probrec.text.pretrained import Pretrained
from probrec.text.word_vectors import SUFFIXES, WordVectors

MAX_WIDTH = 8192

# Items × features. A frame has the items' ids as its index.
Features: TypeAlias = npt.ArrayLike | pd.DataFrame | sp.sparray | sp.spmatrix
TextFunction: TypeAlias = Callable[[list[str]], Features]
# These encoders can be applied to further items, so a fit keeps them.
ReusableEncoder: TypeAlias = WordVectors | Pretrained | TextFunction
# Whatever `encoder=` may be. A string is a path, or a name on the Hugging Face hub.
Encoder: TypeAlias = str | PathLike[str] | ReusableEncoder | Features


def is_reusable(encoder: Encoder) -> bool:
    return isinstance(encoder, WordVectors | Pretrained) or callable(encoder)


def reads_text(encoder: Encoder) -> bool:
    """Every encoder does, apart from a matrix or a frame of features."""
    return isinstance(encoder, str | PathLike) or is_reusable(encoder)


def open_encoder(encoder: Encoder, bags: Bags) -> Encoder:
    """A file becomes its `WordVectors`, and a folder or a name on the hub a `Pretrained`."""
    if not isinstance(encoder, str | PathLike):
        return encoder
    path = Path(encoder).expanduser()
    if path.is_dir():
        return Pretrained.open(path)
    means_a_file = path.exists() or path.suffix.lower() in SUFFIXES or isinstance(encoder, PathLike)
    if means_a_file:
        return WordVectors.read(path, set(bags.words))
    return Pretrained.open(encoder)


def in_place_of(fitted: Encoder | None, given: Encoder | None) -> Encoder | None:
    """The encoder for new items. A pretrained model that has moved keeps the settings of the fit."""
    if isinstance(fitted, Pretrained) and isinstance(given, str | PathLike):
        return fitted.moved_to(given)
    return fitted if given is None else given


def encode(encoder: Encoder, titles: pd.Series, bags: Bags) -> np.ndarray:
    """Items × width, from an opened encoder. A row of zeros says that it knows nothing of an item."""
    if isinstance(encoder, WordVectors):
        return _unit_rows(encoder.encode(bags))
    if isinstance(encoder, Pretrained):
        has_text = (titles != "").to_numpy()
        return _unit_rows(encoder.encode(titles.tolist())) * has_text[:, None]
    if isinstance(encoder, pd.DataFrame):
        features = _rows_by_id(encoder, titles.index)
    elif callable(encoder):
        features = encoder(titles.tolist())
    else:
        features = encoder
    return _checked(features, len(titles))


def _unit_rows(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(norms, np.float32(1e-30))


def _rows_by_id(features: pd.DataFrame, item_ids: pd.Index) -> pd.DataFrame:
    rows = Vocabulary(features.index, "item").match(item_ids)
    missing = item_ids[rows < 0].tolist()
    if missing:
        raise InputError(f"The encoder's frame has no row for the item {missing[0]!r}.")
    return features.iloc[rows]


def _checked(features: Features, n_items: int) -> np.ndarray:
    shape = np.shape(features)
    if len(shape) != 2 or shape[0] != n_items or not 0 < shape[1] <= MAX_WIDTH:
        raise InputError(
            f"The encoder must give a row of 1 to {MAX_WIDTH:,} numbers for each of the {n_items:,} items, "
            f"not the shape {shape}."
        )
    if isinstance(features, sp.sparray | sp.spmatrix):
        features = features.toarray()
    try:
        return np.asarray_chkfinite(features, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"The encoder must give finite numbers ({error}).") from None
