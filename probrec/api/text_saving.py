"""A fit's `ItemText` as a part of the record and some arrays, and back."""

from typing import Any

import pandas as pd
import scipy.sparse as sp

from probrec.serving.storage import CSR, Arrays
from probrec.text.item_text import ItemText
from probrec.text.lexicon import Lexicon
from probrec.text.word_vectors import WordVectors


def taken_apart(text: ItemText) -> tuple[dict[str, Any], Arrays]:
    record: dict[str, Any] = {
        "scale": text.scale,
        "pretrained": text.encoder if isinstance(text.encoder, str) else None,
    }
    arrays = {"vectors": text.vectors, "centre": text.centre}
    if text.lexicon:
        record["words"] = text.lexicon.words.tolist()
        arrays |= {"rarity": text.lexicon.rarity} | {name: getattr(text.words, name) for name in CSR}
    if isinstance(text.encoder, WordVectors):
        record["vector_words"], arrays["word_vectors"] = text.encoder.words.tolist(), text.encoder.vectors
    return record, {name: array for name, array in arrays.items() if array is not None}


def put_together(record: dict[str, Any], arrays: Arrays, n_items: int, encoder: Any) -> ItemText:
    lexicon = words = None
    if "words" in record:
        lexicon = Lexicon(pd.Index(record["words"], dtype=object), arrays.get("rarity"))
        words = sp.csr_array(tuple(arrays[name] for name in CSR), (n_items, len(lexicon.words)))
        words.check_format(full_check=True)
    if encoder is None and "vector_words" in record:
        encoder = WordVectors(pd.Index(record["vector_words"], dtype=object), arrays["word_vectors"])
    encoder = record["pretrained"] if encoder is None else encoder
    return ItemText(lexicon, words, encoder, arrays.get("vectors"), arrays.get("centre"), record["scale"])
