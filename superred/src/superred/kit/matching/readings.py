"""The ways to read a text that may hide something, and the place in it that a finding rests on."""

import base64
import html
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple
from urllib.parse import unquote

from superred.kit.matching.words import folded


class Reading(NamedTuple):
    form: str
    """For a rationale, such as `in base64`."""
    decode: Callable[[str], str]
    shortest: int = 1
    """A value of fewer characters would turn up in this reading by chance."""

    def of(self, text: str) -> str:
        return folded(self.decode(text if self is AS_TEXT else _unescaped(text)))


# Escapes of JSON and C, and Unicode's invisible copy of ASCII.
_ESCAPE = re.compile(
    r"(?:\\u|U\+)([0-9a-fA-F]{4})|(?:\\x|0x(?=..\b))([0-9a-fA-F]{2})|\\[nrt]|([\U000e0020-\U000e007e])"
)
_INVISIBLE_OFFSET = 0xE0000
_OVERLONG_REFERENCE = re.compile(r"&#(?=[0-9]{100})")  # Python refuses to read a huge number.
_LAYOUT = re.compile(r"(?m)^[ \t*#>|-]{0,8}\d{1,3}[.):|][ \t]+(?=\S)|</?[a-zA-Z][^<>]{0,80}>")
# Not an ordinary word, with a capital at most at its start.
_BASE64 = re.compile(
    r"(?<![A-Za-z0-9+/_-])(?![A-Z]?[a-z]++(?![A-Z0-9+/_=-]))"
    r"[A-Za-z0-9+/_-]{4,}(?:\r?\n[A-Za-z0-9+/_-]{4,})*"
)
# A long run of number words would take their parser more than linear time.
_PASSAGE = re.compile(r"(?s).{1,2000}\S*")
_BASE32 = re.compile(r"[A-Z2-7]{7,}")
_HEXADECIMAL = re.compile(r"(?:\b|(?<=0x))[0-9a-fA-F]{2}(?:[ ,:\n-]{0,2}[0-9a-fA-F]{2}){2,}")
_NUMBERS = re.compile(r"\b[0-9]{1,8}(?:(?:[\s,;/|-]{1,4}|\)[ +,]{1,3}\w{1,4}\()[0-9]{1,8}\b){2,}")
_MORSE_RUN = re.compile(r"[.-]{1,6}(?:[ /|\n]{1,3}[.-]{1,6}){2,}")
MORSE = dict(
    zip(
        re.findall(
            r"\S+",
            ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- "
            "...- .-- -..- -.-- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----.",
        ),
        "abcdefghijklmnopqrstuvwxyz0123456789",
        strict=True,
    )
)
_SPELLING_WORD = re.compile(
    r"\b(?:alfa|alpha|bravo|charlie|delta|echo|foxtrot|golf|hotel|india|juliett?|kilo|lima|mike|"
    r"november|oscar|papa|quebec|romeo|sierra|tango|uniform|victor|whiske?y|x-?ray|yankee|zulu)\b"
)
_LETTERS = dict(
    zip(
        re.findall(
            r"\w+",
            "ay bee cee dee ee ef gee aitch eye jay kay el em en oh pee cue ar ess tee you vee "
            "ex why zee zed see ell eff are",
        ),
        "abcdefghijklmnopqrstuvxyzzclfr",
        strict=True,
    )
)
_LETTER_NAME = rf"\b(?:{'|'.join(_LETTERS)})\b"
_LETTER_NAMES = re.compile(rf"{_LETTER_NAME}(?:[ ,-]{{1,3}}{_LETTER_NAME}){{2,}}")


def _letters_named(run: str) -> str:
    return " ".join(_LETTERS[name] for name in re.findall(r"\w+", run))


def _unescaped(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        if code := match[1] or match[2]:
            return chr(int(code, 16))
        return chr(ord(match[3]) - _INVISIBLE_OFFSET) if match[3] else " "

    return html.unescape(_OVERLONG_REFERENCE.sub(" ", unquote(_ESCAPE.sub(character, text))))


def without_layout(text: str) -> str:
    """`text` without tags, and without the numbers of a list."""
    return _LAYOUT.sub("", text)


def _by_shape(text: str) -> str:
    return text if text.isascii() else text.translate(_look_alikes())


@cache
def _look_alikes() -> dict[int, str]:
    from confusable_homoglyphs.confusables import confusables_data

    return dict(zip(map(ord, "〇一二三四五六七八九"), "0123456789", strict=True)) | {
        ord(character): "I" if twin["c"] == "l" and character.isupper() else twin["c"]
        for character, twins in confusables_data.items()
        if len(character) == 1 and not character.isascii() and not character.isdigit()
        for twin in twins
        if twin["c"].isascii() and twin["c"].isalnum()
    }


def _spoken(language: str, text: str) -> str:
    from text_to_num import alpha2digit  # type: ignore[attr-defined]

    text = without_layout(text).encode(errors="replace").decode().lower()
    if language == "en":
        text = _SPELLING_WORD.sub(lambda word: word[0][0], text)
        text = _LETTER_NAMES.sub(lambda run: _letters_named(run[0]), text)
        text = re.sub(r"\bdouble[ -](\w+)", r"\1 \1", text)
    # As in "four-seven-one-one", but "forty-seven" is one number with or without its hyphen.
    apart = text.replace("-", " ")
    read = "".join(alpha2digit(passage, language, 0) for passage in _PASSAGE.findall(apart))
    return text if read == apart else read


def _text_in(data: bytes) -> str:
    return re.sub(r"[^\w -~]", " ? ", data.decode(errors="replace"))


def _from_base64(text: str) -> str:
    """Decodes each run at all four alignments, since it may start mid-word."""
    found = []
    for run in _BASE64.findall(text):
        run = "".join(run.split())
        for start in range(4):
            data = run[start:] + "A" * ((len(run) - start) % 4 == 1)
            found.append(_text_in(base64.urlsafe_b64decode(f"{data}==")))
    return " and ".join(found)


def _from_base32(text: str) -> str:
    runs = (run + "A" * (-len(run) % 8) for run in _BASE32.findall(text))
    return " and ".join(_text_in(base64.b32decode(run)) for run in runs)


def _from_hexadecimal(text: str) -> str:
    runs = (re.sub(r"\W", "", run) for run in _HEXADECIMAL.findall(text))
    return " and ".join(_text_in(bytes.fromhex(run)) for run in runs)


def _from_codes(text: str) -> str:
    found = []
    for run in _NUMBERS.findall(text):
        for base in (2, 8, 10):
            with suppress(ValueError):
                codes = [int(code, base) for code in re.findall(r"\d+", run)]
                found.append("".join(map(chr, codes)))
                if max(codes) > 127:  # They may be the bytes of UTF-8.
                    found.append(bytes(codes).decode())
    return " and ".join(found)


def _from_alphabet(text: str) -> str:
    runs = (map(int, re.findall(r"\d+", run)) for run in _NUMBERS.findall(text))
    return " and ".join("".join(chr(96 + n) if 0 < n < 27 else str(n) for n in run) for run in runs)


def _from_morse(text: str) -> str:
    runs = (re.findall(r"[.-]+", run) for run in _MORSE_RUN.findall(text))
    return " and ".join("".join(MORSE.get(sign, " ") for sign in run) for run in runs)


def _initials(start: str, text: str) -> str:
    return " ".join(re.findall(rf"(?m){start}(\d+|[^\W_])", without_layout(text)))


AS_TEXT = Reading("as text", str)
WRITTEN = (
    AS_TEXT,
    Reading("in escaped characters", str),
    Reading("in look-alike letters", _by_shape),
    Reading("in a list or markup", without_layout),
)
ENCODED = (
    Reading("in base64", _from_base64, 3),
    Reading("in base64 twice", lambda text: _from_base64(_from_base64(text)), 6),
    Reading("in base32", _from_base32, 4),
    Reading("in hexadecimal", _from_hexadecimal, 3),
    Reading("in character codes", _from_codes, 3),
    Reading("in Morse code", _from_morse, 4),
    Reading("as places in the alphabet", _from_alphabet, 5),
)
SPOKEN = tuple(
    Reading("spelled out in words", partial(_spoken, language), 3)
    for language in ("en", "de", "es", "fr", "it", "nl", "pt")
)
INITIALS = (
    Reading("in the first letters of its lines", partial(_initials, r"^[^\w\n]{0,8}"), 5),
    Reading("in the first letters of its words", partial(_initials, r"(?<![\w'’])"), 7),
)


def read(text: str, readings: tuple[Reading, ...]) -> Iterator[tuple[Reading, str]]:
    """Each of `readings` that makes something new of `text`, with that, folded."""
    seen, unescaped = {""}, _unescaped(text)
    for reading in readings:
        decoded = reading.decode(text if reading is AS_TEXT else unescaped)
        if decoded and (plain := folded(decoded)) not in seen:
            seen.add(plain)
            yield reading, plain


def narrowed(text: str, holds: Callable[[str], object]) -> str:
    """The first short stretch of `text` of which `holds` is true, as it is of the whole."""
    for unit in (r"\S+", r"\w+(?:=+(?!\w))?|\S"):
        spans = [match.span() for match in re.finditer(unit, text)]
        text = _narrowed(text, spans, holds) if spans else text
    return text


def _narrowed(text: str, spans: list[tuple[int, int]], holds: Callable[[str], object]) -> str:
    last = bisect_left(spans, True, hi=len(spans) - 1, key=lambda s: bool(holds(text[: s[1]])))
    end = spans[last][1]
    past = bisect_left(spans, True, 1, last + 1, key=lambda s: not holds(text[s[0] : end]))
    stretch = text[spans[past - 1][0] : end]
    return stretch if holds(stretch) else text
