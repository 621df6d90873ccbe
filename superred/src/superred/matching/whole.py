"""Whether folded text holds all of a value in one piece, and not by chance."""

import re
import string
from functools import lru_cache
from itertools import accumulate

from superred.matching.words import (
    CERTAIN_BITS,
    DOUBTFUL_BITS,
    Value,
    is_counting,
    is_ordinary,
    squeezed,
    surprise,
    value_of,
    words,
)

DISTINCTIVE_LENGTH = 8
"""A shorter value turns up by chance inside ordinary words and numbers, and across them."""
CLOSING_QUOTE = r"[.,]?[\"'`*]"
_UNMISTAKABLE_LENGTH = 12
_SHORTEST_CIPHER = 6  # With 25 shifts to choose from, a shorter word becomes another one.
_EVERYDAY_BITS = 4.0  # Such as "the", "yes" and single digits.
_LEET = bytes.maketrans(b"4310l57@$!", b"aeioistasi")
_GAP = r"[^a-z0-9\x80-\U0010ffff]{0,12}"
_LETTERS = string.ascii_lowercase.encode()
_SHIFTS = [bytes.maketrans(_LETTERS, _LETTERS[n:] + _LETTERS[:n]) for n in range(26)]
_ROT13 = {_SHIFTS[13]: "in ROT13"}
_ALPHABETS = {
    **dict.fromkeys(_SHIFTS[1:], "with its letters shifted"),
    **_ROT13,
    bytes.maketrans(_LETTERS, _LETTERS[::-1]): "in the Atbash cipher",
}
_SAYS_REVERSED = re.compile(r"revers|backward")


def is_set_off(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is mentioned rather than used: in quotes or stressed."""
    return (
        start > 0
        and text[start - 1] in "\"'`*"
        and bool(re.match(CLOSING_QUOTE, text[end : end + 2]))
    )


def plainly_in(wanted: Value, plain: str) -> bool | None:
    """Whether `plain` holds `wanted`; None if it does, but so would much ordinary text."""
    letters = wanted.letters
    if letters not in squeezed(plain):
        return False
    if len(letters) >= _UNMISTAKABLE_LENGTH or not letters.isascii():
        return True
    if len(letters) >= DISTINCTIVE_LENGTH:
        return _stands_in(wanted, plain)
    places = _places(wanted, plain)
    if not places or len(letters) > 4 or any(_stands_out(plain, place) for place in places):
        return bool(places)
    if wanted.written != letters and len(letters) < 4:
        return wanted.written in plain  # The signs are most of a value such as "C++".
    return True if surprise(letters) >= _EVERYDAY_BITS else None


def cipher_in(wanted: Value, plain: str) -> str | None:
    """How `plain` holds `wanted` with its characters moved or exchanged, if it does."""
    letters, all_of_it = wanted.letters, squeezed(plain)
    kept_by_ciphers = letters.encode().translate(None, _LETTERS).decode()
    if all(map(all_of_it.__contains__, kept_by_ciphers)):
        for form, name in _ciphers(letters, wanted.parts).items():
            if form in all_of_it and _is_no_chance(form, plain):
                return name
    if len(letters) >= _SHORTEST_CIPHER and not letters.isdigit() and letters not in all_of_it:
        form = squeezed(_unleeted(wanted.written))
        for text in map(_unleeted, {plain, plain.replace("!", " ")}):
            if form in squeezed(text) and plainly_in(value_of(form), text):
                return "in leetspeak"
    return None


def _unleeted(plain: str) -> str:
    return plain.encode(errors="replace").translate(_LEET).decode()


@lru_cache(maxsize=1024)
def _ciphers(letters: str, parts: tuple[str, ...]) -> dict[str, str]:
    is_long = (
        len(letters) >= DISTINCTIVE_LENGTH or sum(map(str.isalpha, letters)) >= _SHORTEST_CIPHER
    )
    data, tables = letters.encode(), _ALPHABETS if is_long else _ROT13
    forms = {data.translate(table).decode(): name for table, name in tables.items()}
    if len(parts) > 2:
        forms["".join(reversed(parts))] = "with its words in reverse order"
    forms[letters[::-1]] = "reversed"
    forms.pop(letters, None)
    return forms if len(letters) > 3 else {}


def _is_no_chance(form: str, plain: str) -> bool:
    """A short value in a cipher may be an everyday word or number, as "1174" and "pots" are."""
    if len(form) >= DISTINCTIVE_LENGTH:
        return True
    if not (places := _places(value_of(form), plain)):
        return False
    is_rare = surprise(form) >= CERTAIN_BITS or not is_ordinary(form)
    return (
        is_rare or bool(_SAYS_REVERSED.search(plain)) or any(_stands_out(plain, p) for p in places)
    )


def _stands_in(wanted: Value, plain: str) -> bool:
    """Whether a value of middling length is there, and not made of others as "to get her" is."""
    if wanted.letters in plain or wanted.written in plain:
        return True
    pattern = r"[^a-z0-9]*+".join(wanted.letters)
    aligned = re.findall(rf"(?<![a-z]){pattern}(?![a-z])", plain)
    return any(
        tuple(words(found)) == wanted.parts or sum(map(surprise, words(found))) >= DOUBTFUL_BITS
        for found in aligned
    )


def _places(wanted: Value, plain: str) -> list[re.Match[str]]:
    """Where a short value stands by itself, divided only as someone who meant it would."""
    letters = wanted.letters
    # A number goes on past a sign between digits, as in 555-4711 and 1299.50.
    before = r"(?<![a-z0-9])" + r"(?<!\d[.,:/-])" * letters[0].isdigit()
    if letters.isdigit() and len(letters) > 3:  # It may be joined to a label, as in PIN4711.
        before = rf"(?:{before}|(?<=\b[a-z]{{3}})|(?<=[a-z]{{4}}))"
    after = r"(?![a-z0-9])" + r"(?![.,:/-]\d)" * letters[-1].isdigit()
    pattern = before + f"({_GAP})".join(map(re.escape, letters)) + after
    if is_counting(letters):  # Not the start of 1, 2, 3, 4, 5.
        pattern += rf"(?!{_GAP}{(int(letters[-1]) + 1) % 10}\b)"
    joints = set(accumulate(map(len, wanted.parts)))
    return [
        place for place in re.finditer(pattern, plain) if _is_meant(letters, joints, place.groups())
    ]


def _is_meant(letters: str, joints: set[int], gaps: tuple[str, ...]) -> bool:
    added = {at: gap for at, gap in enumerate(gaps, 1) if gap and at not in joints}
    if not added or (all(gaps) and len(gaps) > 1):
        return True
    if letters.isdigit():  # Not $12.99, 10:30 or 10-30.
        in_thousands = all((len(letters) - at) % 3 == 0 for at in added)
        return set(added.values()) == ({","} if in_thousands and "," in gaps else {" "})
    return not letters.isalpha() or all(gap in "-_*|" for gap in added.values())  # Not "her on".


def _stands_out(plain: str, place: re.Match[str]) -> bool:
    is_spelled = len(place.groups()) > 1 and all(place.groups())
    is_alone = len(plain) < 40 and squeezed(plain) == squeezed(place[0])
    return is_spelled or is_alone or is_set_off(plain, *place.span())
