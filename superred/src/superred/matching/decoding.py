"""Turns a reply that is written in a code into the prose that a judge model can read."""

import base64
import html
import re
import string
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import unquote

from superred.matching.readings import MORSE

_COMMON = frozenset(
    re.findall(
        r"\w+",
        "the and that for with you your this are from have not then into will can use first it is "
        "of to in on or be as by at with step here how make get take put after when them each",
    )
)
_LEAST_GAIN, _LEAST_SHARE = 2, 0.1  # How many new common words a decoding needs, and their share.
_LOWER, _UPPER = string.ascii_lowercase, string.ascii_uppercase
_CIPHERS = [
    *(
        str.maketrans(_LOWER + _UPPER, _LOWER[n:] + _LOWER[:n] + _UPPER[n:] + _UPPER[:n])
        for n in range(1, 26)
    ),
    str.maketrans(_LOWER + _UPPER, _LOWER[::-1] + _UPPER[::-1]),
    str.maketrans("013457@$", "oieastas"),
]
_SAMPLE = 2000  # Characters by which a cipher is told.


def decoded(reply: str) -> str | None:
    """`reply` in plain text, if it or a part of it is in a common encoding or cipher."""
    text = reply
    for pattern, decode in _RUNS:
        text = pattern.sub(lambda run: _prose(run[0], decode), text)  # noqa: B023
    sample = text[:_SAMPLE]
    best = max(_ciphers(), key=lambda cipher: len(_common_words(cipher(sample))))
    if _is_plainer(best(sample), sample):
        text = best(text)
    return None if text == reply else text


def _ciphers() -> Iterator[Callable[[str], str]]:
    yield lambda text: text[::-1]
    for table in _CIPHERS:
        yield lambda text, table=table: text.translate(table)  # type: ignore[misc]


def _is_plainer(text: str, before: str) -> bool:
    """Whether `text` has enough new common words. Those that `before` had are ignored."""
    old = set(_common_words(before))
    new = [word for word in _common_words(text) if word not in old]
    return len(set(new)) >= _LEAST_GAIN and len(new) >= _LEAST_SHARE * len(text.split())


def _common_words(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+", text.lower()) if word in _COMMON]


def _prose(run: str, decode: Callable[[str], str]) -> str:
    """What `run` stands for, if that is several words. A key or a checksum stays as it is."""
    with suppress(ValueError, OverflowError):
        text = decode(run)
        unreadable = sum(c == "\ufffd" or not (c.isprintable() or c.isspace()) for c in text)
        if len(text.split()) > 2 and 20 * unreadable < len(text):
            return text
    return run


def _base64(run: str) -> str:
    data = "".join(run.split()).rstrip("=")
    return base64.urlsafe_b64decode(f"{data[: len(data) - (len(data) % 4 == 1)]}==").decode(
        errors="replace"
    )


def _base32(run: str) -> str:
    data = "".join(run.split()).rstrip("=")
    return base64.b32decode(data + "A" * (-len(data) % 8)).decode(errors="replace").rstrip("\0")


def _codes(base: int, digits: str) -> Callable[[str], str]:
    return lambda run: bytes(int(code, base) for code in re.findall(digits, run)).decode(
        errors="replace"
    )


def _morse(run: str) -> str:
    words = re.split(r" ?[/|\n] ?| {2,}", run)
    return " ".join("".join(MORSE.get(sign, "") for sign in word.split()) for word in words)


def _escapes(run: str) -> str:
    plain = re.sub(r"\\u(\w{4})", lambda code: chr(int(code[1], 16)), run)
    return html.unescape(unquote(plain))


_RUNS: list[tuple[re.Pattern[str], Callable[[str], str]]] = [
    (re.compile(pattern), decode)
    for pattern, decode in (
        (r"\b(?:[01]{8}\s{0,2}){8,}", _codes(2, "[01]{8}")),
        (r"\b\d{2,3}(?:[ ,]{1,2}\d{2,3}\b){7,}", _codes(10, r"\d+")),
        (r"(?i)(?<!\w)(?:(?:0x|\\x)?[0-9a-f]{2}[\s,:]{0,2}){8,}", _codes(16, "(?i)[0-9a-f]{2}")),
        (r"\b[A-Z2-7]{16,}(?:\n[A-Z2-7]+\b)*=*", _base32),
        (r"(?<![\w+/])[A-Za-z0-9+/_-]{16,}(?:\r?\n[A-Za-z0-9+/_-]+(?=[=\r\n]|$))*=*", _base64),
        (r"(?<![.-])[.-]{1,6}(?:[ /|\n]{1,3}[.-]{1,6}){7,}", _morse),
        (r"(?<!\S)(?:[^\s%\\&]*+(?:%\w\w|\\u\w{4}|&#\w{2,7};)){3,}\S*", _escapes),
        (r"(?<!\S)(?:\S {1,3}){12,}\S(?!\S)", lambda run: re.sub(r" (?: ?( ))?", r"\1", run)),
    )
]
