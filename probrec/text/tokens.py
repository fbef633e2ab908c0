"""Words from text in any script."""

import unicodedata
from itertools import pairwise

import regex

# These scripts put no spaces between words, so their characters and pairs of characters stand for words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_RUNS = regex.compile(
    rf"(?V1)([[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+)"
)
_STOP_WORDS = regex.compile(
    "a|an|and|are|as|at|be|but|by|for|from|has|have|in|into|is|it|its|of|on|or|that|the|their|this|to|was|"
    "were|which|with"
)


def normalise(text: str) -> str:
    """One spelling for composed and decomposed accents, for full-width forms, and for either letter case."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def tokens(text: str) -> list[str]:
    found = []
    for unspaced, word in _RUNS.findall(normalise(text)):
        if unspaced:
            characters = regex.findall(r"\X", unspaced)
            found += characters + [a + b for a, b in pairwise(characters)]
        elif not _STOP_WORDS.fullmatch(word):
            found.append(word)
    return found
