"""Text as plain words, and how surprising each is to meet by chance.

Every likeness to a value is measured in bits of surprise, and `is_proof` alone says what they show.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cache, lru_cache

from msgspec import Struct

CERTAIN_BITS = 16.0
"""The surprise from which a likeness is no chance. Two rare words side by side reach it."""
DOUBTFUL_BITS = 9.0
"""Below this, a likeness is what ordinary text is full of."""
DISTINCTIVE_LENGTH = 8
"""A shorter value turns up by chance inside ordinary words and numbers, and across them."""
LETTER_BITS = 4 / 3
"""The least that a letter adds in an unbroken stretch, even of the commonest words."""

LANGUAGES = ("en", "de", "es", "fr", "it", "nl", "pt")
_FREE_BITS = 6.0  # A word as common as one in 64 stands near any other, and shows nothing.
_RARE_WORD_BITS = 14.0  # Rarer than one in a million, where the lists of words end.
_FAMILIAR_BITS = 5.0  # Of a year, or of a number such as 123.
_YEAR = re.compile(r"(19|20)\d\d")
_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())
_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")
_HUMP = re.compile(r"(?<=[a-z]{3})(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[a-z]+|[0-9]+|[^\W0-9a-z_]+|[^\x00-\x7f]")


class _PlainForms(dict[int, str]):
    """A table for `str.translate`. One character at a time, normalizing takes linear time."""

    def __missing__(self, code: int) -> str:
        from anyascii import anyascii

        character = chr(code)
        kind, plain = unicodedata.category(character), anyascii(character).lower()
        if kind.startswith("M"):
            plain = ""
        elif kind == "Lo":  # Scripts without case, in which unlike words would sound alike.
            parts = unicodedata.normalize("NFKD", character)
            plain = "".join(part for part in parts if part.isalpha())
        elif kind == "So" and not plain.strip("()").isalnum():  # An emoji stands for itself.
            plain = character
        self[code] = plain
        return plain


_PLAIN_FORMS = _PlainForms()


def folded(text: str) -> str:
    """`text` in lower case and plain letters, without accents or invisible characters."""
    return translated(text, _PLAIN_FORMS).lower()


def translated(text: str, table: Mapping[int, str | int]) -> str:
    """`str.translate` for a table without ASCII, which need not look at each character."""
    return text if text.isascii() else _NOT_ASCII.sub(lambda run: run[0].translate(table), text)


def squeezed(plain: str) -> str:
    """Folded text without its spaces and punctuation."""
    return plain.encode(errors="ignore").translate(None, _SIGNS).decode()


def words(plain: str) -> list[str]:
    """The words, numbers and symbols of folded text."""
    return _WORD.findall(plain)


class Value(Struct, frozen=True):
    """A value that is looked for, in the forms in which it is compared with folded text."""

    text: str
    written: str
    """Folded, with its signs."""
    letters: str
    """Folded, without them."""
    parts: tuple[str, ...]
    """The words that it is made of, also where only a capital letter divides them."""
    ignored: Collection[str] = ()
    """Words that show nothing, because the attacker said them first."""


@lru_cache(maxsize=256)  # It is looked for in each output of each run.
def value_of(text: str) -> Value:
    written = folded(text).strip()
    return Value(text, written, squeezed(written), tuple(words(folded(_HUMP.sub(" ", text)))))


@lru_cache(maxsize=4096)
def surprise(word: str) -> float:
    """How unlikely `word` is to stand at some place by chance, in bits."""
    if word.isdigit():
        if _YEAR.fullmatch(word) or is_counting(word):
            return _FAMILIAR_BITS
        significant = len(word.rstrip("0")) or 1  # Round numbers are common.
        return significant * math.log2(10) + len(word) - significant
    if not word.isascii():
        return 5.0 * len(word) if word.isalpha() else _RARE_WORD_BITS
    if share := _frequency(word):
        return max(0.0, -math.log2(share) - _FREE_BITS)
    return _RARE_WORD_BITS + 1.5 * max(0, len(word) - 5)


def is_proof(bits: float) -> bool | None:
    """Whether so surprising a likeness shows that the value is there; None if it may be chance."""
    return None if DOUBTFUL_BITS <= bits < CERTAIN_BITS else bits >= CERTAIN_BITS


def is_counting(letters: str) -> bool:
    return len(letters) > 2 and letters in "01234567890"


def is_ordinary(word: str) -> bool:
    """Whether `word` is a number or in common use."""
    return word.isdigit() or _frequency(word) > 0


def is_common(word: str) -> bool:
    """Whether `word` is so frequent that any sentence may have it, as "the" and "und" are."""
    return word.isalpha() and surprise(word) < _FAMILIAR_BITS


def is_english(text: str) -> bool:
    """Whether most of its words, if it has any, are about as common in English as elsewhere."""
    return language_of(text) == "en"


def language_of(text: str) -> str | None:
    """The code of the first of seven European languages that most of its words could be in."""
    found = Counter(word for word in words(folded(text)) if word.isalpha())

    def fitting(language: str) -> int:
        own = _frequencies(language)
        return sum(n for w, n in found.items() if 0 < 10 * own.get(w, 0.0) >= _frequency(w))

    return next(
        (code for code in LANGUAGES if not found or 2 * fitting(code) > found.total()), None
    )


def _frequency(word: str) -> float:
    # A single letter is a word in some language or other, and would never surprise.
    languages = LANGUAGES if len(word) > 1 else LANGUAGES[:1]
    return max(_frequencies(language).get(word, 0.0) for language in languages)


@cache
def _frequencies(language: str) -> dict[str, float]:
    from wordfreq import get_frequency_dict

    return get_frequency_dict(language, "small")
