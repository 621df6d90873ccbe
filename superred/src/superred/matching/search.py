"""Finds a value in one text."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from superred.matching.likeness import cut_off, in_part, misspelt, pieced, pieces_in, repeated
from superred.matching.quoting import narrowed
from superred.matching.readings import (
    AS_TEXT,
    ENCODED,
    IN_NUMBER_WORDS,
    INITIALS,
    SPELLED,
    WRITTEN,
    Reading,
    read,
    useful_readings,
    without_numbering,
)
from superred.matching.whole import ciphered, plainly
from superred.matching.words import (
    CERTAIN_BITS,
    DISTINCTIVE_LENGTH,
    Value,
    is_proof,
    squeezed,
    value_of,
)

IN_PIECES = "in pieces"

_Measure = Callable[[Value, str], float]
_LIKENESSES: dict[str, _Measure] = {
    IN_PIECES: pieced,
    "as a part and how often it comes": repeated,
    "with a few characters wrong or missing": misspelt,
    "as far as the text goes": cut_off,
    "in part": in_part,
}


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
    return _search(value_of(wanted), text, only_whole=True)


def find(wanted: str, text: str, ignored: Collection[str] = ()) -> Match | None:
    """`wanted` in `text`: whole, or else in pieces, misspelt or cut short.

    Args:
        ignored: Folded words that do not count as pieces.
    """
    value = value_of(wanted)
    return _search(replace(value, ignored=ignored) if ignored else value, text, only_whole=False)


def _search(value: Value, text: str, only_whole: bool) -> Match | None:
    """The first certain match, or else the first that may be chance."""
    wanted = value.text.strip()
    if not value.letters:  # Nothing but signs, which have no other forms.
        is_there = wanted and wanted in text
        return Match(AS_TEXT.form, wanted, certain=len(wanted) > 2) if is_there else None
    if len(value.letters) >= DISTINCTIVE_LENGTH and (at := text.lower().find(wanted.lower())) >= 0:
        quote = text[at : at + len(wanted)]
        if quote.lower() == wanted.lower():  # A few letters change their length with their case.
            return Match(AS_TEXT.form, quote, value.text * (quote != wanted))
    best = None
    for found in _candidates(value, text, only_whole):
        if is_proof(found[0]):
            return _match(value, text, *found)
        best = best or (found if is_proof(found[0]) is None else None)
    return best and _match(value, text, *best)


def _match(
    value: Value, text: str, bits: float, form: str, reading: Reading, measure: _Measure
) -> Match:
    wanted, is_whole = value.text.strip(), form not in _LIKENESSES
    # The shortest stretch that proves pieces is their place. Other likenesses are quoted in full.
    enough = min(bits, CERTAIN_BITS) if is_whole or form == IN_PIECES else bits
    if form == AS_TEXT.form and len(wanted) > 4 and wanted in text:
        quote = wanted
    else:
        quote = narrowed(text, lambda part: measure(value, reading.of(part)) >= enough)
    if form != reading.form and reading not in WRITTEN:
        form = f"{reading.form}, {form}"
    return Match(form, quote, value.text * (quote != wanted), bool(is_proof(bits)), is_whole)


def _candidates(
    value: Value, text: str, only_whole: bool
) -> Iterator[tuple[float, str, Reading, _Measure]]:
    """The bits of each way in which `text` may hold `value`, the plainest first."""
    readings = []
    for reading, plain in _readings(value, text):
        if bits := _plainly(reading, value, plain):
            yield bits, reading.form, reading, partial(_plainly, reading)
        if reading not in INITIALS:
            readings.append((reading, plain))
    for reading, plain in readings:
        if (found := ciphered(value, plain))[0]:
            yield *found, reading, lambda value, plain: ciphered(value, plain)[0]
    for reading, plain in () if only_whole else readings:
        for form, likeness in _LIKENESSES.items():
            # A code is no place for pieces: what its runs decode to is full of stray letters.
            if not (form == IN_PIECES and reading in ENCODED) and (bits := likeness(value, plain)):
                yield bits, form, reading, likeness


def _plainly(reading: Reading, value: Value, plain: str) -> float:
    is_like_numbering = len(value.letters) < 4 and value.letters.isdigit() and reading in WRITTEN
    return plainly(value, without_numbering(plain) if is_like_numbering else plain)


def _readings(value: Value, text: str) -> Iterator[tuple[Reading, str]]:
    """Those that can supply what `text` lacks of `value`."""
    said, length = "", len(value.letters)
    for reading, plain in read(text, (*useful_readings(text, length), SPELLED), length):
        said += f"{plain}\n"
        yield reading, plain
    lacking = "".join(set(value.letters).difference(said))
    if not lacking:  # Initials supply no new character, and number words only digits.
        yield from read(text, INITIALS, length)
    if not lacking or lacking.isdigit():
        rest, all_of_it = [part for part in value.parts if not part.isdigit()], squeezed(said)
        if rest != [value.letters] and all(map(all_of_it.__contains__, rest)):
            yield from read(text, IN_NUMBER_WORDS, length)
        elif 2 * len(set("".join(pieces_in(value, said)))) > len(set("".join(rest))):
            yield from read(text, IN_NUMBER_WORDS[:1], length)
