"""Text of any encoding as UTF-8."""

import codecs
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from probrec.data.io.unpacking import Raw
from probrec.errors import InputError

_SPREADSHEET_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_UTF8_ACCENT_OR_PUNCTUATION = rb"\xc3[\x80-\xbf]|\xe2\x80[\x90-\xa6]"
_READ_AS = "read as"


class Utf8Text(NamedTuple):
    raw: Raw
    notes: list[str]  # of the encoding, if one was given or had to be guessed


def as_utf8(raw: Raw, encoding: str | None) -> Utf8Text:
    """The text without byte-order marks, which joined exports repeat.

    One `encoding` serves all the files of a run, so a file that is plainly UTF-8 is read as that.
    """
    is_wide = b"\0" in raw[:4]  # as UTF-16 and UTF-32 are
    if not is_wide:
        is_ascii = np.frombuffer(raw, np.uint8).max(initial=0) < 128
        if is_ascii and encoding is None:
            return Utf8Text(raw, [])
        if not is_ascii and _is_utf8(raw):
            notes = [f"{_READ_AS} UTF-8"] if encoding else []
            return Utf8Text(_without_byte_order_marks(raw), notes)
        if encoding is None and re.search(_UTF8_ACCENT_OR_PUNCTUATION, raw):
            raise InputError(
                "This text is partly UTF-8. Mend it, or name one encoding with encoding= (--encoding)."
            )
    return _transcode(raw, encoding)


def mention_encoding(notes: Iterable[str]) -> bool:
    """Whether one of these notes is that of `as_utf8`."""
    return any(_READ_AS in note for note in notes)


def _is_utf8(raw: Raw) -> bool:
    """Arrow checks the bytes in place, where decoding them would copy them."""
    offsets = pa.py_buffer(np.array([0, len(raw)], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(raw)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _without_byte_order_marks(raw: Raw) -> Raw:
    if raw.find(codecs.BOM_UTF8) < 0:
        return raw
    return raw[:].replace(codecs.BOM_UTF8, b"")


def _transcode(raw: Raw, encoding: str | None) -> Utf8Text:
    from charset_normalizer import from_bytes

    try:
        if not encoding:
            guesses = from_bytes(raw[:], cp_isolation=_SPREADSHEET_ENCODINGS)
            encoding = guesses[0].encoding
        text = str(raw, encoding).replace("\ufeff", "")
        return Utf8Text(text.encode(), [f"{_READ_AS} {encoding}"])
    except (UnicodeError, LookupError):  # no guess, and an unknown name, are both a LookupError
        raise InputError(
            f"This is not {encoding or 'UTF-8, UTF-16 or cp1252'} text. "
            "Name its encoding with encoding= (--encoding), such as cp1251 or shift_jis."
        ) from None
