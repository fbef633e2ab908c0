"""A fit's `ItemText` as a part of the record and some arrays, and back."""

from typing import Any

import pandas as pd

from probrec.serving.records import describe, rebuild
from probrec.serving.storage import Arrays
from probrec.text.item_text import ItemText
from probrec.text.lexicon import Lexicon
from probrec.text.word_vectors import WordVectors


def describe_text(text: ItemText, arrays: Arrays) -> dict[str, Any]:
    parts = {name: getattr(text, name) for name in ("words", "vectors", "centre", "scale")}
    parts["pretrained"] = text.encoder if isinstance(text.encoder, str) else None
    if text.lexicon:
        parts |= {"lexicon": text.lexicon.words.tolist(), "rarity": text.lexicon.rarity}
    if isinstance(text.encoder, WordVectors):
        parts |= {"vector_words": text.encoder.words.tolist(), "word_vectors": text.encoder.vectors}
    return {name: describe(part, f"text/{name}", arrays) for name, part in parts.items()}


def rebuild_text(record: dict[str, Any], arrays: Arrays, encoder: Any) -> ItemText:
    parts, lexicon = {name: rebuild(part, arrays) for name, part in record.items()}, None
    if "lexicon" in parts:
        lexicon = Lexicon(pd.Index(parts["lexicon"], dtype=object), parts["rarity"])
    if encoder is None and "vector_words" in parts:
        encoder = WordVectors(pd.Index(parts["vector_words"], dtype=object), parts["word_vectors"])
    encoder = parts["pretrained"] if encoder is None else encoder
    return ItemText(lexicon, parts["words"], encoder, parts["vectors"], parts["centre"], parts["scale"])
