"""Words from text in any script."""

import unicodedata
from itertools import pairwise

import regex

# These scripts put no spaces between words, so their characters and pairs of characters stand for words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_UNSPACED_RUN = rf"[[{_UNSPACED}]&&[\p{{L}}\p{{M}}]]+"
_SPACED_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
_RUNS = regex.compile(f"({_UNSPACED_RUN})|({_SPACED_WORD})", regex.VERSION1)
_STOP_WORDS = regex.compile(
    "a|an|and|are|as|at|be|but|by|for|from|has|have|in|into|is|it|its|of|on|or|that|the|their|this|to|was|"
    "were|which|with"
)


def normalise(text: str) -> str:
    """One spelling for composed and decomposed accents, for full-width forms, and for either letter case."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", folded)  # Case folding may decompose a letter.


def tokens(text: str) -> list[str]:
    """The text's words in order, normalised, and less the English stop words."""
    found = []
    for unspaced, word in _RUNS.findall(normalise(text)):
        if unspaced:
            characters = regex.findall(r"\X", unspaced)  # each with its combining marks
            found += characters
            found += [first + second for first, second in pairwise(characters)]
        elif not _STOP_WORDS.fullmatch(word):
            found.append(word)
    return found
