"""A fit's `ItemText` as a part of the record and some arrays, and back."""

from dataclasses import asdict

import pandas as pd

from probrec.data.lexicon import Lexicon
from probrec.serving.records import describe, rebuild
from probrec.serving.storage import Arrays, Json
from probrec.text.encoders import Encoder, in_place_of
from probrec.text.item_text import ItemText
from probrec.text.pretrained import Pretrained
from probrec.text.word_vectors import WordVectors

_PRETRAINED = "pretrained."  # before the names of its settings


def describe_text(text: ItemText, arrays: Arrays) -> Json:
    parts: dict[str, object] = {
        "words": text.words,
        "vectors": text.vectors,
        "centre": text.centre,
        "scale": text.scale,
        "pretrained": None,
    }
    if text.lexicon is not None:
        parts["lexicon"] = text.lexicon.words.tolist()
        parts["rarity"] = text.lexicon.rarity
    if isinstance(text.encoder, Pretrained):
        settings = asdict(text.encoder)
        parts["pretrained"] = settings.pop("source")
        parts |= {_PRETRAINED + name: value for name, value in settings.items()}
    if isinstance(text.encoder, WordVectors):
        parts["vector_words"] = text.encoder.words.tolist()
        parts["word_vectors"] = text.encoder.vectors
    return {name: describe(part, f"text/{name}", arrays) for name, part in parts.items()}


def rebuild_text(described: Json, arrays: Arrays, encoder: Encoder | None) -> ItemText:
    """A given `encoder` takes the place of the saved one."""
    parts = {name: rebuild(part, arrays) for name, part in described.items()}
    lexicon = None
    if "lexicon" in parts:
        lexicon = Lexicon(pd.Index(parts["lexicon"], dtype=object), parts["rarity"])
    encoder = in_place_of(_saved_encoder(parts), encoder)
    return ItemText(lexicon, parts["words"], encoder, parts["vectors"], parts["centre"], parts["scale"])


def _saved_encoder(parts: Json) -> WordVectors | Pretrained | None:
    if "vector_words" in parts:
        return WordVectors(pd.Index(parts["vector_words"], dtype=object), parts["word_vectors"])
    if parts["pretrained"] is None:
        return None
    names = [name for name in parts if name.startswith(_PRETRAINED)]
    settings = {name.removeprefix(_PRETRAINED): parts[name] for name in names}
    return Pretrained(parts["pretrained"], **settings)
