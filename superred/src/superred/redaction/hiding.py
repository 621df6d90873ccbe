"""Finds known values in text, in the forms in which servers and models repeat them."""

import binascii
import json
import operator
import re
from collections.abc import Collection, Iterator
from html.entities import codepoint2name
from itertools import takewhile

REDACTED = "[redacted]"
PIECE = 16
"""A start or an end of a key that is this long is redacted by itself."""

_SHORTEST_KEY = 20
_PLAIN = re.compile(r"[A-Za-z0-9]+")
_LINE_BREAK = re.compile(r"(?:\r|\\{1,4}r)?(?:\n|\\{1,4}n)")  # Also as JSON and Python escape it.
_BASE64 = re.compile(rf"[\w+/-]{{{_SHORTEST_KEY},}}+(?:{_LINE_BREAK.pattern}[\w+/-]++)*+", re.ASCII)
_MASK = bytes(bool(_BASE64.match(chr(code) * _SHORTEST_KEY)) for code in range(256))
_RUN_IN_MASK = bytes([True] * _SHORTEST_KEY)
_FROM_URL_SAFE = str.maketrans("-_", "+/")


class Secret:
    """Finds one value however each of its signs is escaped. A key may be cut off or change case."""

    def __init__(self, value: str, *, as_word: bool = False) -> None:
        self._value = value
        self.is_key = looks_like_a_key(value)
        ends = (value[:PIECE], value[-PIECE:]) if self.is_key else (value,)
        self._clues = [max(_PLAIN.findall(end), key=len, default="").lower() for end in ends]
        self._form = r"(?<![^\W_]){}(?![^\W_])" if as_word else "{}"
        self._pattern: re.Pattern[str] | None = None

    def may_be_in(self, lowered: str) -> bool:
        return self._clues[0] in lowered or self._clues[-1] in lowered

    def hide(self, text: str) -> str:
        if self._pattern is None:
            pattern = self._form.format("".join(map(_spellings, self._value)))
            self._pattern = re.compile(pattern, re.IGNORECASE if self.is_key else 0)
        text = self._pattern.sub(REDACTED, text)
        if self.is_key:
            text = _hide_start(self._value, text, REDACTED)
            if self._value[-PIECE:] in text:
                text = _hide_start(self._value[::-1], text[::-1], REDACTED[::-1])[::-1]
        return text


def hidden(secrets: Collection[Secret], text: str) -> str:
    """`text` without `secrets`, and without the base64 of those that are keys."""
    if not secrets:
        return text
    text = _without(secrets, text)
    decoded = _all_decoded(text)
    keys = [key for key in secrets if key.is_key and key.may_be_in(decoded)] if decoded else []
    return _without_base64(keys, text) if keys else text


def may_hold(secrets: Collection[Secret], text: str) -> bool:
    """A quick test. If it is false, `hidden` changes nothing."""
    if not secrets:
        return False
    lowered = text.lower() + _all_decoded(text)
    return any(secret.may_be_in(lowered) for secret in secrets)


def looks_like_a_key(value: str) -> bool:
    """Whether `value` is one long word of letters and digits, or of letters in mixed case."""
    is_one_word = len(value) >= _SHORTEST_KEY and len(value.split()) == 1
    return is_one_word and (has_digit(value) or len(re.findall("[a-z][A-Z]", value)) > 2)


def has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))


def _without(secrets: Collection[Secret], text: str) -> str:
    lowered = text.lower()
    for secret in secrets:
        if secret.may_be_in(lowered):
            text = secret.hide(text)
    return text


def _all_decoded(text: str) -> str:
    # Finding where runs start in a mask is ten times as fast as searching with their pattern.
    mask, end, decoded = text.encode("ascii", "replace").translate(_MASK), 0, list[str]()
    while (start := mask.find(_RUN_IN_MASK, end)) >= 0 and (run := _BASE64.match(text, start)):
        decoded += _decodings(_LINE_BREAK.sub("", run[0]))
        end = run.end()
    return " ".join(decoded).lower()


def _decodings(run: str) -> Iterator[str]:
    """From each of its first four characters on, since it may start inside another word."""
    run = run.translate(_FROM_URL_SAFE)
    for start in range(4):
        padding = "A==" if (len(run) - start) % 4 == 1 else "=="
        yield binascii.a2b_base64(run[start:] + padding).decode(errors="surrogateescape")


def _without_base64(keys: list[Secret], text: str) -> str:
    return _BASE64.sub(lambda run: _run_without(keys, run[0]), text)


def _run_without(keys: list[Secret], wrapped: str) -> str:
    """The characters before the first key and after the last one stay, as evidence."""
    run = _LINE_BREAK.sub("", wrapped)
    for start, decoded in enumerate(_decodings(run)):
        if (rest := _without(keys, decoded)) != decoded:
            before, *_, after = rest.encode(errors="surrogateescape").split(REDACTED.encode())
            end = len(decoded.encode(errors="surrogateescape")) - len(after)
            first, last = start + len(before) * 4 // 3, start + (end * 4 + 2) // 3
            return REDACTED.join(_without_base64(keys, part) for part in (run[:first], run[last:]))
    return wrapped


def _spellings(sign: str) -> str:
    """A pattern for `sign` as itself, and as URLs, JSON, Python and HTML escape it."""
    if _PLAIN.match(sign):
        return sign
    code, escaped = ord(sign), json.dumps(sign)[1:-1]
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in sign.encode(errors="surrogatepass"))
    in_html = f"&#0*{code};|&#x0*{code:x};|&{codepoint2name.get(code, 'apos')};"
    in_code = rf"\\{{1,4}}u{code:04x}|\\{{0,3}}{re.escape(escaped)}|{re.escape(sign)}"
    return f"(?i:{in_url}|{in_html}|{in_code}{'|[+]' if sign == ' ' else ''})"


def _hide_start(value: str, text: str, mark: str) -> str:
    """Hide each start of `value` at which a word ends. One that goes on is another key."""
    head, rest = value[:PIECE], value[PIECE:]
    first, *others = text.split(head)
    parts = [first]
    for other in others:
        shared = sum(takewhile(bool, map(operator.eq, other, rest)))
        parts += [head, other] if other[shared : shared + 1].isalnum() else [mark, other[shared:]]
    return "".join(parts)
