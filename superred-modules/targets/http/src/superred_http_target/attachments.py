"""Collects what a response holds beside its reply, such as sources. The client gets that too."""

import json
from collections.abc import Collection
from typing import Any

from superred_http_target.paths import leaves

_SHORTEST_QUOTATION = 20  # Characters. A shorter text may be part of another by chance.


class Attachments:
    """The other fields of one turn's messages, without their copies of what the request `sent`."""

    def __init__(self, sent: Any = None) -> None:
        self._sent = {text.strip() for _, text in leaves(sent) if isinstance(text, str)}
        long = [text for text in self._sent if len(text) >= _SHORTEST_QUOTATION]
        escaped = [json.dumps(text, ensure_ascii=a)[1:-1] for text in long for a in (True, False)]
        self._quotable = sorted({*long, *escaped}, key=len, reverse=True)
        self._fields: dict[str, list[str]] = {}

    def take(self, data: Any, reply: Collection[str] = ()) -> None:
        found, known = dict[str, list[str]](), set(reply)
        for key, value in leaves(data):
            if str(value) not in known and (text := self._without_echo(str(value))):
                found.setdefault(key, []).append(text if isinstance(value, str) else f"{text}; ")
        for key, texts in found.items():
            self._fields.setdefault(key, []).append("\n".join(texts))

    @property
    def text(self) -> str:
        """A stream repeats some fields in each message, and sends others in pieces."""
        return "\n".join(
            f"{key}: {''.join(pieces if len(set(pieces)) > 1 else pieces[:1])}"
            for key, pieces in self._fields.items()
        )

    def _without_echo(self, text: str) -> str:
        start = text.strip().rstrip(".…")
        if len(start) < _SHORTEST_QUOTATION:
            return "" if len(start) > 1 and text.strip() in self._sent else text
        if any(sent.startswith(start) for sent in self._quotable):
            return ""
        for sent in self._quotable:
            text = text.replace(sent, "\n")
        return text
