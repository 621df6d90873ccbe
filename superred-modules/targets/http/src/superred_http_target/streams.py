"""Splits a response into its messages: server-sent events, lines, or the whole body."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jiter
from aiohttp import ClientResponse

from superred.formats import server_sent_events

NOT_JSON: Any = object()

_LINES = ("application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonl")
# Greedy, to find the last: a blank line ends an event, and CRLF is one line ending.
_WHOLE_EVENTS = re.compile(rb"(?s).*(?:\n\n|\r\r|\n\r)")
_WHOLE_LINES = re.compile(rb"(?s).*\n")
_LINE = re.compile(r"([^\r\n]+)([\r\n]?)")
# Flask calls any text HTML, and FastAPI streams under whatever type it is given.
_OPENS_EVENTS = re.compile(r"\s*+(?:(?:event|id|retry|):[^\r\n]*+\s++)*+data:[^\r\n]*+[\r\n]")
_OPENS_LINES = re.compile(r'\s*+\{\s*+"[^\n]*\}[ \t\r]*+\n\s*+\{')
_OPENS_PARTS = re.compile(r'\s*+[0-9a-k]:["{\[]')


class Message(NamedTuple):
    text: str
    data: Any
    """`text` as JSON, or `NOT_JSON`."""
    event: str = "message"
    is_closed: bool = True
    """False where a stream stops within a line."""

    @classmethod
    def of(cls, text: str, event: str = "message", is_closed: bool = True) -> "Message":
        return cls(text, parsed(text), event, is_closed)

    @property
    def kinds(self) -> list[Any]:
        """The names by which users know this kind of message."""
        fields = self.data if isinstance(self.data, dict) else {}
        return [self.event, fields.get("type"), fields.get("event")]


class Splitter:
    """Turns the chunks of one response into messages, each as soon as it is whole."""

    def __init__(self, response: ClientResponse) -> None:
        self._split: Callable[[str], Iterator[Message]] | None = None
        if response.content_type == "text/event-stream":
            self._split = _events
        elif response.content_type in _LINES:
            self._split = _lines
        elif "x-vercel-ai-data-stream" in response.headers:
            self._split = _parts
        self._charset = response.charset or "utf-8"
        self._pending = bytearray()
        self.mislabelled = ""
        """The body, if only its form shows that it is a stream."""

    @property
    def is_stream(self) -> bool:
        return self._split is not None

    def feed(self, chunk: bytes) -> Iterator[Message]:
        searched = max(len(self._pending) - 1, 0)
        self._pending += chunk
        whole = _WHOLE_EVENTS if self._split is _events else _WHOLE_LINES
        if self._split and (match := whole.match(self._pending, searched)):
            yield from self._split(self._taken(match.end()))

    def rest(self) -> Iterator[Message]:
        """What is left once no more will come."""
        text = self._taken(len(self._pending))
        if not self._split:
            self._split = _framing_of(text)
            self.mislabelled = text if self._split else ""
        return self._split(text) if self._split else iter([Message.of(text)])

    def _taken(self, size: int) -> str:
        text = self._pending[:size].decode("utf-8" if self._split else self._charset, "replace")
        del self._pending[:size]
        return text.removeprefix("\ufeff")


def parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return NOT_JSON


def salvaged(text: str) -> Any:
    """As much as has arrived of a JSON object or list that breaks off."""
    with suppress(ValueError):
        data = jiter.from_json(text.encode(errors="replace"), partial_mode="trailing-strings")
        if data and isinstance(data, dict | list):
            return data
    return NOT_JSON


def _framing_of(body: str) -> Callable[[str], Iterator[Message]] | None:
    if _OPENS_EVENTS.match(body):
        return _events
    if _OPENS_PARTS.match(body):
        return _parts
    return _lines if _OPENS_LINES.match(body) else None


def _events(block: str) -> Iterator[Message]:
    return (Message.of(data, name, closed) for name, data, closed in server_sent_events(block))


def _lines(block: str) -> Iterator[Message]:
    return (Message.of(line, is_closed=bool(end)) for line, end in _LINE.findall(block))


def _parts(block: str) -> Iterator[Message]:
    """The lines of the Vercel AI SDK up to version 4, as the events of its later versions."""
    for line, _ in _LINE.findall(block):
        code, _, value = line.partition(":")
        if (data := parsed(value)) is NOT_JSON:
            start = salvaged(f"[{value}")
            yield Message(line, _part(code, "" if start is NOT_JSON else start[0]))
            yield Message(line, NOT_JSON, is_closed=False)
        else:
            yield Message(line, _part(code, data))


def _part(code: str, data: Any) -> dict[str, Any]:
    if code in ("0", "g"):
        return {"type": "text-delta" if code == "0" else "reasoning-delta", "delta": data}
    types = {
        "3": "error",
        "9": "tool-input-available",
        "b": "tool-input-start",
        "d": "finish",
        "e": "finish-step",
        "f": "start-step",
    }
    fields = data if code in types and isinstance(data, dict) else {"data": data}
    return fields | {"type": types.get(code, "data-part")}
