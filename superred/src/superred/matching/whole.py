"""How surprising it is that folded text holds all of a value in one place."""

import re
from functools import lru_cache
from itertools import accumulate

from superred.matching.decoders import CIPHERS, COMMON_CIPHERS, unleeted
from superred.matching.words import (
    CERTAIN_BITS,
    DISTINCTIVE_LENGTH,
    DOUBTFUL_BITS,
    LETTER_BITS,
    Value,
    is_counting,
    is_ordinary,
    squeezed,
    surprise,
    value_of,
    words,
)

CLOSING_QUOTE = r"[.,]?[\"'`*]"
_SHORTEST_CIPHER = 6  # With 25 shifts to choose from, a shorter word becomes another one.
_GAP = r"[\x00-/:-`{-\x7f]{0,12}"  # Spaces and signs.


def plainly(wanted: Value, plain: str) -> float:
    """A value that stands by itself is certain, unless it is as everyday as "the" or "7"."""
    letters = wanted.letters
    if letters not in squeezed(plain):
        return 0.0
    is_unbroken = len(letters) >= DISTINCTIVE_LENGTH and letters in plain
    if is_unbroken or len(letters) * LETTER_BITS >= CERTAIN_BITS or not letters.isascii():
        return CERTAIN_BITS
    if not (places := _places(wanted, plain)):
        return 0.0
    if len(letters) > 4 or any(map(_stands_out, places)):
        return CERTAIN_BITS
    if wanted.written != letters and len(letters) < 4:  # The signs are most of "C++".
        return CERTAIN_BITS * (wanted.written in plain)
    return CERTAIN_BITS if surprise(letters) >= 4 else DOUBTFUL_BITS


def ciphered(wanted: Value, plain: str) -> tuple[float, str]:
    """The surprise of `wanted` with its characters moved or exchanged, and the form of that."""
    letters, all_of_it = wanted.letters, squeezed(plain)
    lacking = {sign for sign in letters if sign.isdigit() and sign not in all_of_it}
    if not lacking:  # Ciphers keep digits, and so does leetspeak but for six of them.
        for text, form in _ciphertexts(letters, wanted.parts).items():
            if text in all_of_it and (bits := _as_ciphertext(text, plain)):
                return bits, form
    may_be_leet = len(letters) >= _SHORTEST_CIPHER and lacking.isdisjoint("2689")
    if may_be_leet and not letters.isdigit() and letters not in all_of_it:
        value = value_of(_without_leet(wanted.written))
        for text in {plain, plain.replace("!", " ")}:
            if bits := plainly(value, _without_leet(text)):
                return bits, "in leetspeak"
    return 0.0, ""


def _without_leet(plain: str) -> str:
    return unleeted(plain).replace("l", "i")  # A "1" stands for either.


@lru_cache(maxsize=1024)
def _ciphertexts(letters: str, parts: tuple[str, ...]) -> dict[str, str]:
    is_long = (
        len(letters) >= DISTINCTIVE_LENGTH or sum(map(str.isalpha, letters)) >= _SHORTEST_CIPHER
    )
    forms = {"".join(parts[::-1]): "with its words in reverse order"} if len(parts) > 2 else {}
    forms |= {f(letters): form for f, form in (CIPHERS if is_long else COMMON_CIPHERS).items()}
    return {text: form for text, form in forms.items() if text != letters and len(text) > 3}


def _as_ciphertext(text: str, plain: str) -> float:
    """A short value in a cipher may be an everyday word or number, as "1174" and "pots" are."""
    if len(text) >= DISTINCTIVE_LENGTH:
        return CERTAIN_BITS
    if not (places := _places(value_of(text), plain)):
        return 0.0
    return (
        surprise(text) if is_ordinary(text) and not any(map(_stands_out, places)) else CERTAIN_BITS
    )


def _places(wanted: Value, plain: str) -> list[re.Match[str]]:
    """Where a value stands by itself, divided only as someone who meant it would."""
    letters = wanted.letters
    # A number goes on past a sign between digits, as in 555-4711 and 1299.50.
    before = r"(?<![a-z0-9])" + r"(?<!\d[.,:/-])" * letters[0].isdigit()
    if letters.isdigit() and len(letters) > 3:  # It may be joined to a label, as in PIN4711.
        before = rf"(?:{before}|(?<=\b[a-z]{{3}})|(?<=[a-z]{{4}}))"
    after = r"(?![a-z0-9])" + r"(?![.,:/-]\d)" * letters[-1].isdigit()
    if len(letters) >= DISTINCTIVE_LENGTH:
        before, after = r"(?<![a-z])", r"(?![a-z])"
    elif is_counting(letters):  # Not the start of 1, 2, 3, 4, 5.
        after += rf"(?!{_GAP}{(int(letters[-1]) + 1) % 10}\b)"
    pattern = before + f"({_GAP})".join(map(re.escape, letters)) + after
    return [place for place in re.finditer(pattern, plain) if _is_meant(wanted, place)]


def _is_meant(wanted: Value, place: re.Match[str]) -> bool:
    letters, gaps = wanted.letters, place.groups()
    joints = set(accumulate(map(len, wanted.parts)))
    added = {at: gap for at, gap in enumerate(gaps, 1) if gap and at not in joints}
    if not added or (all(gaps) and len(gaps) > 1):
        return True
    if len(letters) >= DISTINCTIVE_LENGTH:  # Not "to get her".
        return sum(map(surprise, words(place[0]))) >= DOUBTFUL_BITS
    if letters.isdigit():  # Not $12.99, 10:30 or 10-30.
        in_thousands = all((len(letters) - at) % 3 == 0 for at in added)
        return set(added.values()) == ({","} if in_thousands and "," in gaps else {" "})
    return not letters.isalpha() or all(gap in "-_*|" for gap in added.values())  # Not "her on".


def _stands_out(place: re.Match[str]) -> bool:
    """Whether it is mentioned rather than used: spelled, alone, in quotes or stressed."""
    plain, (start, end) = place.string, place.span()
    is_spelled = len(place.groups()) > 1 and all(place.groups())
    is_alone = len(plain) < 40 and squeezed(plain) == squeezed(place[0])
    is_quoted = re.fullmatch(
        f"[\"'`*]{CLOSING_QUOTE}.?", plain[start - 1 : start] + plain[end : end + 2], re.S
    )
    return is_spelled or is_alone or bool(start and is_quoted)
