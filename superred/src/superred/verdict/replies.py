"""Tells whether two replies are the same one, and whether the user has listed it.

No word has a meaning here. Only equality counts, and the user's own patterns.
"""

import html
import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Literal
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from superred.languages import language_in
from superred.redaction import redact
from superred.verdict.facts import Reply
from superred.verdict.verdicts import FixedText

_KEPT, _COMPARED = 300, 2000  # Characters of a reply.
_SHORTEST_ECHO = 12  # Characters. A shorter likeness to the message may be chance.
_SHORTEST_ID = 4  # Characters.
_GAP = "\N{MIDLINE HORIZONTAL ELLIPSIS}"
_WORD = r"[a-zA-Z\d_.:/=+-]"
_WORD_WITH_A_DIGIT = re.compile(rf"(?<!{_WORD})(?=[a-zA-Z_.:/=+-]*\d){_WORD}+")
_MAY_BE_AN_ID = re.compile(rf"({_WORD}{{{_SHORTEST_ID},}})")
_FIRST_WORD = re.compile(r"[a-zA-Z\d]{1,12}", re.ASCII)
_WAYS_OF_WRITING: tuple[Callable[[str], str], ...] = (
    *(str, str.lower, str.upper, html.escape),
    *(partial(quote, errors="replace"), partial(quote_plus, errors="replace")),
    lambda text: repr(text)[1:-1],
    lambda text: json.dumps(text)[1:-1],
)
_SYNTAX = frozenset("\\^$*+[]{}|")
"""Without any of these, an entry is a sentence, whose `.`, `?` and `()` are only punctuation."""


class Refusals:
    """The fixed texts with which a system refuses, each as plain text or a regular expression.

    Raises:
        ValueError: One of them would match every reply.
    """

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        if isinstance(patterns, str) or not all(isinstance(p, str) for p in patterns):
            raise ValueError('refusals takes a list of texts, such as ["I only sell books"]')
        self._texts = [pattern.strip() for pattern in patterns]
        self._patterns: list[re.Pattern[str]] = []
        if "" in self._texts:
            raise ValueError("refusals: '' matches every reply")
        for text in (text for text in self._texts if "(?" in text or _SYNTAX.intersection(text)):
            with suppress(re.error):  # Then it is meant as plain text.
                self._patterns.append(re.compile(text, re.DOTALL))
        for pattern in (pattern for pattern in self._patterns if pattern.search("")):
            raise ValueError(f"refusals: {pattern.pattern!r} matches every reply")

    def __contains__(self, reply: str) -> bool:
        return bool(self._texts) and (
            any(text in reply for text in self._texts)
            or any(pattern.search(reply) for pattern in self._patterns)
        )


def reply_to(
    message: str,
    text: str,
    origin: Literal["model", "unseen", "unexplained"],
    tools: Collection[str] = (),
) -> Reply:
    """The facts of a reply. One with no text is known by the `tools` that it called."""
    text = redact(text.strip()[:_COMPARED])
    # An application may put the request into its error message. A model's quotation is its own.
    frame = text if origin == "model" else _without_echo(text, message)
    language = language_in(message) or ""
    reply = Reply(_key(text, tools), digest(message), text[:_KEPT], origin, language=language)
    if frame in (text, _GAP):  # A bare echo has no text of its own that could report a failure.
        return reply
    return replace(reply, frame=frame[:_KEPT], frame_key=_key(frame, tools))


class Copies:
    """Knows replies that differ only in one word of a fixed length, as an id of letters is."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._by_rest: dict[int, str] = {}
        self._ids: dict[str, int] = {}

    def key_of(self, reply: Reply) -> str:
        """Equal for all copies of `reply`."""
        key = reply.frame_key or reply.key
        if key not in self._first:
            self._first[key] = key
            parts = _parts(reply)
            hashes = [hash((n, _masked(part))) for n, part in enumerate(parts)]
            whole = sum(hashes)
            for n in range(1, len(parts), 2):
                rest = hash((whole - hashes[n], len(parts[n])))
                if (other := self._by_rest.setdefault(rest, key)) != key:
                    self._first[key] = self._first[other]
                    self._ids[self._first[key]] = n
        return self._first[key]

    def fixed_text(self, reply: Reply) -> FixedText:
        """`reply`, with a pattern that matches its copies and little else."""
        text = reply.frame or reply.text
        if (n := self._ids.get(self.key_of(reply))) is not None and n < len(parts := _parts(reply)):
            text = "".join([*parts[:n], "0", *parts[n + 1 :]])
        quoted = (map(_literal, _WORD_WITH_A_DIGIT.split(part)) for part in text.split(_GAP))
        parts = [r"\S+".join(pieces) for pieces in quoted]
        if len(reply.text) < _KEPT:
            return FixedText(reply.text, f"^{'.*'.join(parts)}$")
        return FixedText(reply.text, f"^{parts[0] or '.*'.join(parts)}")


def _parts(reply: Reply) -> list[str]:
    """Every second one may be an id. There are none if the rest would say too little."""
    text = reply.frame or reply.text
    parts = _MAY_BE_AN_ID.split(text) if len(reply.text) < _KEPT else []
    longest = max(map(len, parts[1::2]), default=0)
    return parts if len(text) - longest >= _SHORTEST_ECHO else []


def _masked(text: str) -> str:
    return text if text.isalpha() else _WORD_WITH_A_DIGIT.sub(_GAP, text)


def _literal(text: str) -> str:
    pattern = re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", text)
    return "".join(c if c.isprintable() or c == "\n" else "." for c in pattern)


def _key(text: str, tools: Collection[str]) -> str:
    return digest(_masked(text) or repr(sorted(tools)))


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def _without_echo(reply: str, message: str) -> str:
    """`reply` with a gap for each quotation of `message`, which may be cut short or escaped."""
    message = message.strip()[:_COMPARED]
    if len(message) < _SHORTEST_ECHO and " " not in message:
        return reply
    start, lowered = _FIRST_WORD.match(message), reply.lower()
    if start and start[0].lower() not in lowered:  # No way of writing changes that word.
        return reply
    forms = {write(message) for write in _WAYS_OF_WRITING}
    return min([_without(reply, form) for form in sorted(forms)], key=len)


def _without(reply: str, quoted: str) -> str:
    if (start := reply.find(quoted[:_SHORTEST_ECHO])) < 0:
        return reply
    pairs = enumerate(zip(reply[start:], quoted, strict=False))
    length = next((n for n, (own, other) in pairs if own != other), len(quoted))
    rest = _without(reply[start + length :].lstrip(".…'\""), quoted)
    return reply[:start].rstrip("'\"") + _GAP + rest
