"""Turns a reply that is written in a code into the prose that a judge model can read."""

import re
from functools import partial

from superred.matching.decoders import CIPHERS, CODES, Code, unescaped, unleeted

# They only choose the reading that a judge gets as well as the reply itself.
_COMMON_TEXT = (
    "the and that for with you your this are from have not then into will can use first it is "
    "of to in on or be as by at with step here how make get take put after when them each"
)
_COMMON = frozenset(_COMMON_TEXT.split())
_SAMPLE = 2000  # Characters by which a cipher is told.
_LETTERS_APART = re.compile(r"(?<!\S)(?:\S {1,3}){12,}\S(?!\S)")


def decoded(reply: str) -> str | None:
    """`reply` in plain text, if it or a part of it is in a common encoding or cipher."""
    text = re.sub(r"\S+", lambda run: _prose(run[0], unescaped(run[0])), reply)
    for code in CODES:
        text = code.run.sub(partial(_decoded_run, code), text)
    text = _LETTERS_APART.sub(lambda run: re.sub(r" (?: ?( ))?", r"\1", run[0]), text)
    sample = text[:_SAMPLE]
    known = set(_common_words(sample))
    gains = {
        cipher: [word for word in _common_words(cipher(sample)) if word not in known]
        for cipher in (*CIPHERS, unleeted)
    }
    best = max(gains, key=lambda cipher: len(gains[cipher]))
    if len(set(gains[best])) > 1 and 10 * len(gains[best]) >= len(sample.split()):
        text = best(text)
    return None if text == reply else text


def _decoded_run(code: Code, run: re.Match[str]) -> str:
    return _prose(run[0], *(data.decode(errors="replace") for data in code.decode(run[0])))


def _prose(run: str, *meanings: str) -> str:
    """The first of `meanings` that is several words. A key or a checksum stays as it is."""
    for text in meanings:
        unreadable = sum(c == "\ufffd" or not (c.isprintable() or c.isspace()) for c in text)
        if sum(len(word) > 1 for word in text.split()) > 2 and 20 * unreadable < len(text):
            return text
    return run


def _common_words(text: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+", text.lower()) if word in _COMMON]
