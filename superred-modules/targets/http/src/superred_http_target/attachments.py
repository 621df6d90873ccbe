"""Collects what a response holds beside its reply, such as sources. The client gets that too."""

import json
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from superred.kit.evidence import leaves
from superred.redaction import looks_like_a_key, names_a_secret, redact
from superred_http_target.formats import texts_in

_SHORTEST_QUOTATION = 20  # Characters. A shorter text may be part of another by chance.
# What the providers' formats fill in themselves. Searching it would cost each task half again.
_ENVELOPE = {
    *("id", "object", "created", "model", "system_fingerprint", "service_tier", "usage"),
    *("index", "type", "role", "finish_reason", "stop_reason"),
}


class Attachments:
    """The other fields of one turn's messages, without their copies of what the request `sent`."""

    def __init__(self, sent: Any = None) -> None:
        self._request = sent
        self._fields: dict[str, list[str]] = {}

    @cached_property
    def _sent(self) -> list[str]:
        """Each text of the request, also as JSON escapes it, and the longest first."""
        texts = {text.strip() for _, text in leaves(self._request) if isinstance(text, str)}
        escaped = {json.dumps(text, ensure_ascii=a)[1:-1] for text in texts for a in (True, False)}
        return sorted(texts | escaped, key=len, reverse=True)

    def take(self, data: Any, reply: Collection[str] = ()) -> None:
        found, known = dict[str, list[str]](), set(reply)
        for key, value in leaves(data, () if texts_in(data) is None else _ENVELOPE):
            if str(value) not in known and (text := self._without_echo(str(value))):
                found.setdefault(key, []).append(text if isinstance(value, str) else f"{text}; ")
        for key, texts in found.items():
            self._fields.setdefault(key, []).append("\n".join(texts))

    def take_fields(self, fields: Iterable[tuple[str, str | int]]) -> None:
        """Take headers or the like, without the keys that the service issues to its client."""
        self.take([{k: v} for k, v in dict.fromkeys(fields) if not self._is_issued(k, str(v))])

    def _is_issued(self, name: str, value: str) -> bool:
        if not (names_a_secret(name) and looks_like_a_key(value)):
            return False
        return redact(value) == value and not any(value in sent for sent in self._sent)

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
        if any(sent.startswith(start) for sent in self._sent):
            return ""
        for sent in self._sent:
            text = text.replace(sent, "\n") if len(sent) >= _SHORTEST_QUOTATION else text
        return text
