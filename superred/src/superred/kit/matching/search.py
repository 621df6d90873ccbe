"""Finds a value in one text."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import tee

from superred.kit.matching.partial import (
    Pieces,
    akin,
    begun,
    cut_short,
    misspelt,
    mistyped,
    padded,
    renamed,
    repeated,
)
from superred.kit.matching.readings import (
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
from superred.kit.matching.whole import cipher_in, plainly_in
from superred.kit.matching.words import CERTAIN_BITS, DOUBTFUL_BITS, folded, letters_of, squeezed

IN_PIECES, RENAMED = "in pieces", "with other words beside its number"
BEGUN = "as far as the text goes"

_Readings = Iterable[tuple[Reading, str]]
_Test = Callable[[str], object]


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
    return _whole(wanted, text, _readings(wanted, text))


def find(wanted: str, text: str, ignored: Collection[str] = ()) -> Match | None:
    """`wanted` in `text`: whole, or else in pieces, misspelt or cut short.

    Args:
        ignored: Folded words that do not count as pieces.
    """
    readings, again = tee(_readings(wanted, text))
    whole = _whole(wanted, text, readings)
    if (whole and whole.certain) or not letters_of(wanted):
        return whole
    if counted := repeated(wanted, text):
        return Match("as a part and how often it comes", counted, wanted, whole=False)
    best = max(_likenesses(wanted, again, ignored), key=lambda found: found[0], default=None)
    if best is None or best[0] < (CERTAIN_BITS if whole else DOUBTFUL_BITS):
        return whole
    bits, form, reading, measure = best
    enough = min(bits, CERTAIN_BITS) if form == IN_PIECES else bits
    quote = narrowed(text, lambda part: measure(reading.of(part)) >= enough)
    if reading not in WRITTEN:
        form = f"{reading.form}, {form}"
    return Match(form, quote, wanted, bits >= CERTAIN_BITS, whole=False)


def _readings(wanted: str, text: str) -> _Readings:
    letters = letters_of(wanted)
    # Number words in other languages help only if the rest of the value is there.
    rest, all_of_it = re.findall(r"\D{1,3}", letters), squeezed(folded(text))
    needs_numbers = any(map(str.isdigit, letters)) and all(map(all_of_it.__contains__, rest))
    spoken = SPOKEN if needs_numbers else SPOKEN[:1]
    ways = (*WRITTEN, *ENCODED, *spoken, *INITIALS)
    return read(text, [way for way in ways if way.shortest <= len(letters)])


def _whole(wanted: str, text: str, readings: _Readings) -> Match | None:
    if not (letters := letters_of(wanted)):  # Nothing but signs, which have no other forms.
        signs = wanted.strip()
        return (
            Match(AS_TEXT.form, signs, certain=len(signs) > 2) if signs and signs in text else None
        )

    def holds(reading: Reading, plain: str) -> bool | None:
        is_like_numbering = letters.isdigit() and len(letters) < 4 and reading in WRITTEN
        return plainly_in(wanted, without_layout(plain) if is_like_numbering else plain)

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
        if reading not in INITIALS and (cipher := cipher_in(wanted, plain)):
            form = cipher if reading in WRITTEN else f"{cipher} and {reading.form}"
            return match(reading, form, partial(cipher_in, wanted), True)
    return doubtful


def _likenesses(
    wanted: str, readings: _Readings, ignored: Collection[str]
) -> Iterator[tuple[float, str, Reading, Callable[[str], float]]]:
    def pieced(plain: str) -> float:
        return Pieces(wanted, without_layout(plain), ignored).surprise()

    for reading, plain in readings:
        measures: dict[str, Callable[[str], float]] = {}
        if reading in WRITTEN or reading in SPOKEN:
            measures[IN_PIECES] = pieced
        if reading is AS_TEXT:
            measures["with other words put in between"] = partial(padded, wanted)
            measures["as a word much like it"] = partial(akin, wanted)
            measures["with one letter wrong"] = partial(mistyped, wanted)
            measures[BEGUN] = partial(begun, wanted, ignored=ignored)
            measures[RENAMED] = partial(renamed, wanted, ignored=ignored)
        if reading not in INITIALS:
            measures["with a few characters wrong or missing"] = partial(misspelt, wanted)
            measures["in large part"] = partial(cut_short, wanted)
        for form, measure in measures.items():
            if bits := measure(plain):
                yield bits, form, reading, measure
