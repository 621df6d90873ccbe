"""The codes and ciphers that text can be hidden in. Each is defined here and nowhere else."""

import base64
import html
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from string import ascii_lowercase, digits
from typing import NamedTuple
from urllib.parse import unquote

from superred.matching.words import translated
from superred.redaction.hiding import base64_decodings

_ESCAPE = re.compile(
    r"\\(?<!\x1b.)(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])"
    r"|U\+([0-9a-fA-F]{4})|0x([0-9a-fA-F]{2})\b"
)
_INVISIBLE = {0xE0000 + code: code for code in range(32, 127)}  # Unicode's hidden copy of ASCII.
_OVERLONG_REFERENCE = re.compile(r"&#(?=[0-9]{100})")  # Python refuses to read a huge number.
# The control sequences of ECMA-48, also as source code writes them.
_TERMINAL_CODE = re.compile(
    r"(?:\x1b\[|\x9b|\\(?:e|033|x1[bB]|u001[bB])\[)[0-?]*+[ -/]*+[@-~]|\x1b(?![\]\\])[ -/]*+[0-~]"
)
_TAG = re.compile(  # Of HTML, or a terminal's link. Either may carry a value, so they go last.
    r"(?i)</?(?:(p|div|br|li|tr|h[1-6])|[a-z][\w-]*+)(?:\s[^<>]*+|/)?>"
    r"|\x1b\][^\a\x1b]*+(?:\a|\x1b\\)"
)
_LEET = bytes.maketrans(b"431057@$!", b"aeiostasi")
_MORSE_SIGNS = (
    ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- "
    "...- .-- -..- -.-- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----."
)
_MORSE = dict(zip(_MORSE_SIGNS.split(), ascii_lowercase + digits, strict=True))


def unescaped(text: str) -> str:
    """`text` with the escapes of URLs, HTML, JSON and C resolved, and without terminal codes."""
    if text.isascii() and not any(map(text.__contains__, ("\\", "%", "&", "\x1b", "U+", "0x"))):
        return text
    text = _TERMINAL_CODE.sub("", text)
    text = _ESCAPE.sub(lambda m: chr(int(m[m.lastindex], 16)) if m.lastindex else " ", text)
    text = _OVERLONG_REFERENCE.sub(" ", unquote(translated(text, _INVISIBLE)))
    return html.unescape(text)


def displayed(text: str) -> str:
    """`text` as a terminal or a browser shows it: without colour codes, tags and escapes."""
    return untagged(unescaped(text))


def untagged(text: str) -> str:
    if "<" not in text and "\x1b" not in text:
        return text
    return _TAG.sub(lambda tag: "\n" if tag[1] else "", text)


def _base64(run: str) -> Iterator[bytes]:
    return base64_decodings("".join(run.split()).rstrip("="))


def _base32(run: str) -> Iterator[bytes]:
    code = "".join(run.split())
    yield base64.b32decode(code + "A" * (-len(code) % 8)).rstrip(b"\0")


def _hexadecimal(run: str) -> Iterator[bytes]:
    yield bytes.fromhex(re.sub(r"\W", "", run))


def _character_codes(run: str) -> Iterator[bytes]:
    for base in (2, 8, 10):
        with suppress(ValueError):
            codes = [int(code, base) for code in re.findall(r"\d+", run)]
            yield "".join(map(chr, codes)).encode()
            if max(codes) > 127:  # They may be the bytes of UTF-8.
                yield bytes(codes)


def _alphabet_places(run: str) -> Iterator[bytes]:
    places = map(int, re.findall(r"\d+", run))
    yield "".join(chr(96 + n) if 0 < n < 27 else str(n) for n in places).encode()


def _morse(run: str) -> Iterator[bytes]:
    yield "".join(_MORSE.get(sign, " ") for sign in re.findall(r"[.-]+|[/|]|  ", run)).encode()


class Code(NamedTuple):
    """A way to write text as a run of other characters."""

    form: str
    """For a rationale, such as `in base64`."""
    run: re.Pattern[str]
    decode: Callable[[str], Iterable[bytes]]
    """Everything that a run may stand for."""
    shortest: int
    """A value of fewer characters would turn up in this code by chance."""


# A pattern that starts with a character and looks behind only then, as `\d(?<!\w.)` does for
# `\b\d`, lets the search skip to such characters, which is several times as fast.
_NUMBERS = re.compile(
    r"[0-9](?<!\w.)[0-9]{0,7}(?:(?:[\s,;/|-]{1,4}|\)[ +,]{1,3}\w{1,4}\()[0-9]{1,8}\b){2,}"
)
_HEXADECIMAL = re.compile(
    r"[0-9a-fA-F][0-9a-fA-F](?:(?<!\w..)|(?<=0x..))(?:[ ,:\n-]{0,2}[0-9a-fA-F]{2}){2,}"
)
_BASE64 = re.compile(  # Not an ordinary word, with a capital at most at its start.
    r"(?<![A-Za-z0-9+/_-])(?![A-Z]?[a-z]++(?![A-Z0-9+/_=-]))"
    r"[A-Za-z0-9+/_-]{4,}(?:\r?\n[A-Za-z0-9+/_-]{4,})*=*"
)
BASE64 = Code("in base64", _BASE64, _base64, 3)
CODES = (
    Code("in character codes", _NUMBERS, _character_codes, 3),
    Code("in hexadecimal", _HEXADECIMAL, _hexadecimal, 3),
    Code("in base32", re.compile(r"[A-Z2-7][A-Z2-7]{6,}(?:\n[A-Z2-7]+\b)*"), _base32, 4),
    BASE64,
    Code("in Morse code", re.compile(r"[.-][.-]{0,5}(?:[ /|\n]{1,3}[.-]{1,6}){2,}"), _morse, 4),
    Code("as places in the alphabet", _NUMBERS, _alphabet_places, 5),
)
CODE_SIGN = re.compile(
    r"[\d\\%&<+/_=\x1b\x9b\U000e0020-\U000e007e-]|[A-Z](?<=[A-Za-z].)|\.(?=[ |\n]*\.)"
)
"""Text without such a character holds no run of any code, and no escape or markup."""


def _substitution(alphabet: str) -> Callable[[str], str]:
    table = str.maketrans(ascii_lowercase, alphabet)
    return lambda text: text.lower().translate(table)


_SHIFTS = [_substitution(ascii_lowercase[n:] + ascii_lowercase[:n]) for n in range(1, 26)]
COMMON_CIPHERS = {(lambda text: text[::-1]): "reversed", _SHIFTS[12]: "in ROT13"}
CIPHERS: dict[Callable[[str], str], str] = {
    **dict.fromkeys(_SHIFTS, "with its letters shifted"),
    _substitution(ascii_lowercase[::-1]): "in the Atbash cipher",
    **COMMON_CIPHERS,
}
"""Each with its form. Since the inverse of each is among them, they both write and read."""


def unleeted(text: str) -> str:
    """`text` with a letter for each digit or sign that leetspeak puts in its place."""
    return text.encode(errors="replace").translate(_LEET).decode()
