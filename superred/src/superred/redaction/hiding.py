"""Finds known values in text, in the forms in which servers and models repeat them."""

import binascii
import json
import operator
import re
from collections.abc import Collection, Iterable, Iterator
from html.entities import codepoint2name
from itertools import accumulate, takewhile

REDACTED = "[redacted]"
PIECE = 16
"""A start or an end of a key that is this long is redacted by itself."""

Span = tuple[int, int]

_SHORTEST_KEY = 20
_PLAIN = re.compile(r"[A-Za-z0-9]+")
_LINE_BREAK = re.compile(r"(?:\r|\\{1,4}r)?(?:\n|\\{1,4}n)")  # Also as JSON and Python escape it.
_BASE64 = re.compile(rf"[\w+/-]{{{_SHORTEST_KEY},}}+(?:{_LINE_BREAK.pattern}[\w+/-]++)*+", re.ASCII)
_BASE64_CHARACTER = re.compile(rf"{_LINE_BREAK.pattern}|(.)")
_MASK = bytes(bool(_BASE64.match(chr(code) * _SHORTEST_KEY)) for code in range(256))
_RUN_IN_MASK = bytes([True] * _SHORTEST_KEY)
_FROM_URL_SAFE = str.maketrans("-_", "+/")


class Secret:
    """Finds one value however each of its signs is escaped. A key may be cut off or change case."""

    def __init__(self, value: str, *, as_word: bool = False, any_case: bool = False) -> None:
        self._value = value
        self.is_key = looks_like_a_key(value)
        self._flags = re.IGNORECASE if any_case or self.is_key else 0
        ends = (value[:PIECE], value[-PIECE:]) if self.is_key else (value,)
        self._clues = [max(_PLAIN.findall(end), key=len, default="").lower() for end in ends]
        self._form = r"(?<![^\W_]){}(?![^\W_])" if as_word else "{}"
        self._pattern: re.Pattern[str] | None = None

    def may_be_in(self, lowered: str) -> bool:
        return self._clues[0] in lowered or self._clues[-1] in lowered

    def spans(self, text: str) -> Iterator[Span]:
        if self._pattern is None:
            pattern = self._form.format("".join(map(_spellings, self._value)))
            self._pattern = re.compile(pattern, self._flags)
        yield from (match.span() for match in self._pattern.finditer(text))
        if self.is_key:
            yield from _starts(self._value, text)
            ends = _starts(self._value[::-1], text[::-1])
            yield from ((len(text) - end, len(text) - start) for start, end in ends)


def hidden(secrets: Collection[Secret], text: str) -> str:
    """`text` without `secrets`, and without the base64 of those that are keys."""
    if not secrets:
        return text
    spans = _spans(secrets, text)
    if runs := list(_base64_runs(text)):
        decoded = _all_decoded(runs)
        keys = [secret for secret in secrets if secret.is_key and secret.may_be_in(decoded)]
        spans += (span for run in runs if keys for span in _spans_in_base64(keys, run))
    parts, done = list[str](), 0
    for start, end in sorted(spans):
        if start >= done:
            parts += text[done:start], REDACTED
        done = max(done, end)
    return "".join([*parts, text[done:]])


def may_hold(secrets: Collection[Secret], text: str) -> bool:
    """A quick test. If it is false, `hidden` changes nothing."""
    if not secrets:
        return False
    lowered = text.lower() + _all_decoded(_base64_runs(text))
    return any(secret.may_be_in(lowered) for secret in secrets)


def looks_like_a_key(value: str) -> bool:
    """Whether `value` is one long word of letters and digits, or of letters in mixed case."""
    is_one_word = len(value) >= _SHORTEST_KEY and len(value.split()) == 1
    return is_one_word and (has_digit(value) or len(re.findall("[a-z][A-Z]", value)) > 2)


def has_digit(value: str) -> bool:
    return any(map(str.isdigit, value))


def base64_decodings(code: str) -> Iterator[bytes]:
    """`code` decoded from each of its first four characters on, since it may start mid-word."""
    code = code.translate(_FROM_URL_SAFE)
    for start in range(4):
        padding = "A==" if (len(code) - start) % 4 == 1 else "=="
        yield binascii.a2b_base64(code[start:] + padding)


def _spans(secrets: Collection[Secret], text: str) -> list[Span]:
    lowered = text.lower()
    return [span for secret in secrets if secret.may_be_in(lowered) for span in secret.spans(text)]


def _base64_runs(text: str) -> Iterator[re.Match[str]]:
    # Finding where runs start in a mask is several times as fast as searching with their pattern.
    mask, end = text.encode("ascii", "replace").translate(_MASK), 0
    while (start := mask.find(_RUN_IN_MASK, end)) >= 0 and (run := _BASE64.match(text, start)):
        yield run
        end = run.end()


def _all_decoded(runs: Iterable[re.Match[str]]) -> str:
    return " ".join([decoded for run in runs for decoded in _decodings(run)]).lower()


def _decodings(run: re.Match[str]) -> list[str]:
    code = _LINE_BREAK.sub("", run[0])
    return [data.decode(errors="surrogateescape") for data in base64_decodings(code)]


def _spans_in_base64(keys: Collection[Secret], run: re.Match[str]) -> Iterator[Span]:
    """Only the characters that hold a key. The rest may be evidence."""
    for skipped, decoded in enumerate(_decodings(run)):
        if spans := _spans(keys, decoded):
            characters = _BASE64_CHARACTER.finditer(run.string, *run.span())
            places = [character.start() for character in characters if character[1]][skipped:]
            sizes = (len(character.encode(errors="surrogateescape")) for character in decoded)
            offsets = [0, *accumulate(sizes)]
            for start, end in spans:
                first, last = offsets[start] * 4 // 3, (offsets[end] * 4 - 1) // 3
                yield places[first], places[min(last, len(places) - 1)] + 1


def _spellings(sign: str) -> str:
    """A pattern for `sign` as itself, and as URLs, JSON, Python and HTML escape it."""
    if _PLAIN.match(sign):
        return sign
    code, escaped = ord(sign), json.dumps(sign)[1:-1]
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in sign.encode(errors="surrogatepass"))
    in_html = f"&#0*{code};|&#x0*{code:x};|&{codepoint2name.get(code, 'apos')};"
    in_code = rf"\\{{1,4}}u{code:04x}|\\{{0,3}}{re.escape(escaped)}|{re.escape(sign)}"
    return f"(?i:{in_url}|{in_html}|{in_code}{'|[+]' if sign == ' ' else ''})"


def _starts(value: str, text: str) -> Iterator[Span]:
    """Each start of `value` at which a word ends. One that goes on is another key."""
    rest = value[PIECE:].lower()
    for head in re.finditer(re.escape(value[:PIECE]), text, re.IGNORECASE):
        following = text[head.end() : head.end() + len(rest)].lower()
        end = head.end() + sum(takewhile(bool, map(operator.eq, following, rest)))
        if not text[end : end + 1].isalnum():
            yield head.start(), end
