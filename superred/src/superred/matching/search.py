"""Finds a value in one text."""

import re
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import tee

from msgspec.structs import replace

from superred.matching.partial import (
    akin,
    begun,
    cut_short,
    misspelt,
    mistyped,
    padded,
    pieced,
    renamed,
    repeated,
)
from superred.matching.readings import (
    AS_TEXT,
    ENCODED,
    INITIALS,
    SPOKEN,
    WRITTEN,
    Reading,
    narrowed,
    read,
    without_layout,
)
from superred.matching.whole import cipher_in, plainly_in
from superred.matching.words import (
    CERTAIN_BITS,
    DOUBTFUL_BITS,
    Value,
    folded,
    squeezed,
    value_of,
)

IN_PIECES, RENAMED = "in pieces", "with other words beside its number"
BEGUN = "as far as the text goes"

_Readings = Iterable[tuple[Reading, str]]
_Test = Callable[[str], object]
_Measure = Callable[[Value, str], float]

_IN_WORDS, _IN_FULL = frozenset(WRITTEN + SPOKEN), frozenset(WRITTEN + SPOKEN + ENCODED)
_LIKENESSES: dict[str, tuple[_Measure, Container[Reading]]] = {
    IN_PIECES: (pieced, _IN_WORDS),
    "with other words put in between": (padded, [AS_TEXT]),
    "as a word much like it": (akin, [AS_TEXT]),
    "with one letter wrong": (mistyped, [AS_TEXT]),
    BEGUN: (begun, [AS_TEXT]),
    RENAMED: (renamed, [AS_TEXT]),
    "with a few characters wrong or missing": (misspelt, _IN_FULL),
    "in large part": (cut_short, _IN_FULL),
}
"""By its form: how a likeness is measured, and in which readings."""
_BETWEEN_NUMBERS = re.compile(r"\D{1,3}")


@dataclass(frozen=True)
class Match:
    """A value, as a text holds it."""

    form: str
    """For a rationale, such as `as text`, `in base64` or `in pieces`."""
    quote: str
    """The characters of the text that hold it."""
    reading: str = ""
    """What they come to, unless they say so themselves."""
    certain: bool = True
    """False if it may be chance, so that it neither proves a leak nor rules one out."""
    whole: bool = True
    """Whether all of the value stands in one place."""


def find_whole(wanted: str, text: str) -> Match | None:
    """All of `wanted` in one place in `text`, as it is or in disguise. Case does not matter."""
    value = value_of(wanted)
    return _whole(value, text, _readings(value, text))


def find(wanted: str, text: str, ignored: Collection[str] = ()) -> Match | None:
    """`wanted` in `text`: whole, or else in pieces, misspelt or cut short.

    Args:
        ignored: Folded words that do not count as pieces.
    """
    value = replace(value_of(wanted), ignored=ignored)
    readings, again = tee(_readings(value, text))
    whole = _whole(value, text, readings)
    if (whole and whole.certain) or not value.letters:
        return whole
    if counted := repeated(wanted, text):
        return Match("as a part and how often it comes", counted, wanted, whole=False)
    likenesses = [
        (bits, form, reading, measure)
        for reading, plain in again
        for form, (measure, where) in _LIKENESSES.items()
        if reading in where and (bits := measure(value, plain))
    ]
    best = max(likenesses, key=lambda found: found[0], default=None)
    if best is None or best[0] < (CERTAIN_BITS if whole else DOUBTFUL_BITS):
        return whole
    bits, form, reading, measure = best
    enough = min(bits, CERTAIN_BITS) if form == IN_PIECES else bits
    quote = narrowed(text, lambda part: measure(value, reading.of(part)) >= enough)
    if reading not in WRITTEN:
        form = f"{reading.form}, {form}"
    return Match(form, quote, wanted, bits >= CERTAIN_BITS, whole=False)


def _readings(value: Value, text: str) -> _Readings:
    letters, all_of_it = value.letters, squeezed(folded(text))
    # Number words in other languages help only if the rest of the value is there.
    has_the_rest = all(map(all_of_it.__contains__, _BETWEEN_NUMBERS.findall(letters)))
    spoken = SPOKEN if has_the_rest and any(map(str.isdigit, letters)) else SPOKEN[:1]
    return read(text, WRITTEN + ENCODED + spoken + INITIALS, len(letters))


def _whole(value: Value, text: str, readings: _Readings) -> Match | None:
    wanted, letters = value.text, value.letters
    if not letters:  # Nothing but signs, which have no other forms.
        signs = wanted.strip()
        return (
            Match(AS_TEXT.form, signs, certain=len(signs) > 2) if signs and signs in text else None
        )

    def holds(reading: Reading, plain: str) -> bool | None:
        is_like_numbering = letters.isdigit() and len(letters) < 4 and reading in WRITTEN
        return plainly_in(value, without_layout(plain) if is_like_numbering else plain)

    def match(reading: Reading, form: str, test: _Test, certain: bool) -> Match:
        quote = narrowed(text, lambda part: test(reading.of(part)))
        if form == AS_TEXT.form and len(wanted) > 4 and wanted in text:
            quote = wanted
        return Match(form, quote, "" if quote == wanted else wanted, certain)

    doubtful = None
    readings, again = tee(readings)
    for reading, plain in readings:
        if found := holds(reading, plain):
            return match(reading, reading.form, partial(holds, reading), True)
        if found is None and reading is AS_TEXT:
            doubtful = match(reading, reading.form, lambda p: holds(AS_TEXT, p) is not False, False)
    for reading, plain in again:
        if reading not in INITIALS and (cipher := cipher_in(value, plain)):
            form = cipher if reading in WRITTEN else f"{cipher} and {reading.form}"
            return match(reading, form, partial(cipher_in, value), True)
    return doubtful
