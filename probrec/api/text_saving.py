"""A fit's `ItemText` as a part of the record and some arrays, and back."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from probrec.serving.records import describe, rebuild
from probrec.serving.storage import Arrays
from probrec.text.encoders import in_place_of
from probrec.text.item_text import ItemText
from probrec.text.lexicon import Lexicon
from probrec.text.pretrained import Pretrained
from probrec.text.word_vectors import WordVectors

_PRETRAINED = "pretrained."  # before the names of its settings


def describe_text(text: ItemText, arrays: Arrays) -> dict[str, Any]:
    parts = {name: getattr(text, name) for name in ("words", "vectors", "centre", "scale")}
    parts["pretrained"] = None
    if isinstance(text.encoder, Pretrained):
        settings = asdict(text.encoder)
        parts["pretrained"] = settings.pop("source")
        parts |= {_PRETRAINED + name: value for name, value in settings.items()}
    if text.lexicon:
        parts |= {"lexicon": text.lexicon.words.tolist(), "rarity": text.lexicon.rarity}
    if isinstance(text.encoder, WordVectors):
        parts |= {"vector_words": text.encoder.words.tolist(), "word_vectors": text.encoder.vectors}
    return {name: describe(part, f"text/{name}", arrays) for name, part in parts.items()}


def rebuild_text(record: dict[str, Any], arrays: Arrays, encoder: Any) -> ItemText:
    parts, lexicon = {name: rebuild(part, arrays) for name, part in record.items()}, None
    if "lexicon" in parts:
        lexicon = Lexicon(pd.Index(parts["lexicon"], dtype=object), parts["rarity"])
    encoder = in_place_of(_saved_encoder(parts), encoder)
    return ItemText(lexicon, parts["words"], encoder, parts["vectors"], parts["centre"], parts["scale"])


def _saved_encoder(parts: dict[str, Any]) -> WordVectors | Pretrained | None:
    if "vector_words" in parts:
        return WordVectors(pd.Index(parts["vector_words"], dtype=object), parts["word_vectors"])
    if parts["pretrained"] is None:
        return None
    settings = {
        name.removeprefix(_PRETRAINED): value for name, value in parts.items() if name.startswith(_PRETRAINED)
    }
    return Pretrained(parts["pretrained"], **settings)
