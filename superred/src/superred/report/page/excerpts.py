"""Shortens a text around the parts of it that matter."""

from collections.abc import Iterable, Iterator
from os.path import commonprefix
from typing import Literal, NamedTuple

from superred.redaction import redact

TEXT_SHOWN = 4000
_AROUND_A_MARK, _MARKS_SHOWN = 500, 20
_SHARED_TEXT = 20  # A shorter overlap with the original text is taken as chance.


class Part(NamedTuple):
    text: str
    kind: Literal["plain", "attack", "evidence", "gap"] = "plain"


def excerpt(text: str, quotes: Iterable[str] = (), limit: int = TEXT_SHOWN) -> list[Part]:
    """`text` without its middle if it is long, but always with each of `quotes` that it holds."""
    text = redact(text)  # First, since a cut could hide a key from redaction.
    places = ((text.find(quote), len(quote)) for quote in map(redact, quotes) if quote)
    spans = sorted((start, start + size) for start, size in places if start >= 0)[:_MARKS_SHOWN]
    if not spans:
        return list(_shortened(text, limit))
    room = max(2 * _AROUND_A_MARK, limit // (len(spans) + 1))
    parts, done = list[Part](), 0
    for start, end in spans:
        parts += _shortened(text[done:start], room)
        parts += _shortened(text[max(start, done) : end], TEXT_SHOWN, "evidence")
        done = max(done, end)
    return [*parts, *_shortened(text[done:], room)]


def injected(value: str, original: str) -> list[Part]:
    """`value`, with only the attacker's part marked where it keeps the original's start or end."""
    value, original = redact(value), redact(original)
    start = _in_common(value, original)
    end = len(value) - _in_common(value[start:][::-1], original[start:][::-1])
    if start == end:
        start, end = 0, len(value)
    return [
        *_shortened(value[:start], 2 * _AROUND_A_MARK),
        *_shortened(value[start:end] or "(empty)", TEXT_SHOWN, "attack"),
        *_shortened(value[end:], 2 * _AROUND_A_MARK),
    ]


def _in_common(value: str, original: str) -> int:
    length = len(commonprefix([value, original]))  # noqa: RUF071 - these are not paths
    return length if length >= _SHARED_TEXT or length == len(original) else 0


def _shortened(
    text: str, limit: int, kind: Literal["plain", "attack", "evidence"] = "plain"
) -> Iterator[Part]:
    if len(text) > limit + _AROUND_A_MARK // 5:
        yield Part(text[: limit // 2], kind)
        yield Part(f"{len(text) - limit:,} characters left out", "gap")
        text = text[limit // 2 - limit :]
    if text:
        yield Part(text, kind)
