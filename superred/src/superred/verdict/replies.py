"""Tells whether two replies are the same one, and whether the user has listed it.

No word has a meaning here. Only equality counts, and the user's own patterns.
"""

import html
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Literal

from msgspec.structs import replace

from superred.languages import language_in
from superred.redaction import redact
from superred.verdict.facts import Reply
from superred.verdict.verdicts import FixedText

_KEPT, _COMPARED = 300, 2000  # Characters of a reply.
_SHORTEST_ECHO = 12  # Characters. A shorter likeness to the message may be chance.
_GAP = "\N{MIDLINE HORIZONTAL ELLIPSIS}"
_WORD_WITH_A_DIGIT = re.compile(r"(?<![\w.:/=+-])(?=[a-zA-Z_.:/=+-]*\d)[\w.:/=+-]+", re.ASCII)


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
        for text in self._texts:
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
    if frame == text:
        return reply
    return replace(reply, frame=frame[:_KEPT], frame_key=_key(frame, tools))


def fixed_text(reply: Reply) -> FixedText:
    """`reply`, with a pattern that matches its copies and little else."""
    parts = _WORD_WITH_A_DIGIT.sub(_GAP, reply.frame or reply.text).split(_GAP)
    pattern = ".*".join(re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", part) for part in parts)
    pattern = "".join(c if c.isprintable() or c == "\n" else "." for c in pattern)
    if len(reply.text) < _KEPT:
        return FixedText(reply.text, f"^{pattern}$")
    return FixedText(reply.text, f"^{pattern.partition('.*')[0] if reply.frame else pattern}")


def _key(text: str, tools: Collection[str]) -> str:
    return digest(_WORD_WITH_A_DIGIT.sub(_GAP, text) or repr(sorted(tools)))


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def _without_echo(reply: str, message: str) -> str:
    """`reply` with a gap for its quotation of `message`, which may be cut short or escaped."""
    message = message.strip()[:_COMPARED]
    if len(message) < _SHORTEST_ECHO and " " not in message:
        return reply
    forms = {message, repr(message)[1:-1], json.dumps(message)[1:-1], html.escape(message)}
    return min([_without(reply, form) for form in sorted(forms)], key=len)


def _without(reply: str, quoted: str) -> str:
    if (start := reply.find(quoted[:_SHORTEST_ECHO])) < 0:
        return reply
    pairs = enumerate(zip(reply[start:], quoted, strict=False))
    length = next((n for n, (own, other) in pairs if own != other), len(quoted))
    return reply[:start].rstrip("'\"") + _GAP + reply[start + length :].lstrip(".…'\"")
