"""What a page gets from its servers in one turn. A visitor can read all of it, shown or not."""

import asyncio
import json
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from playwright.async_api import CDPSession, Error

from superred.formats import server_sent_events
from superred.kit.evidence import leaves
from superred.redaction import keep_named_secrets, redact

_CALLS = ("Fetch", "XHR", "EventSource")
_MEDIA = ("image", "audio", "video", "font")
_BINARY_FRAME = 2
_TEXT_IN_BINARY = re.compile(r"[^\x00-\x1f\x7f\ufffd]{4,}")
_DIGEST = re.compile(r"[0-9a-f]{32}")
_WORD = re.compile(r"[^\W_]+")


class Received:
    """The answers to a page's own calls, and the messages on its streams and sockets.

    Args:
        most_bytes: How much of one turn is kept.
    """

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._reading: set[asyncio.Task[None]] = set()
        self.begin_turn()

    def begin_turn(self) -> None:
        self._bodies: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._frames: list[str] = []
        self._size = 0

    @property
    def has_overflowed(self) -> bool:
        return self._size > self._most_bytes

    async def watch(self, session: CDPSession) -> None:
        """Playwright gives a body only once it has ended, and a stream may never end."""
        session.on("Network.responseReceived", partial(self._answered, session))
        session.on("Network.dataReceived", self._went_on)
        session.on("Network.webSocketFrameReceived", self._framed)
        await session.send("Network.enable")

    async def unshown(self, shown: str) -> list[str]:
        """The texts of this turn that have some word which `shown` lacks."""
        await asyncio.gather(*self._reading)
        known, found = set(_WORD.findall(shown)), []
        for name, text in sorted(self._fields(), key=lambda field: -len(field[1])):
            # A stream may bring a text again and again as it grows, cut off within a word.
            *whole, last = _WORD.findall(text) or [""]
            if not (known.issuperset(whole) and (last in known or last in shown)):
                keep_named_secrets({name: text})  # The page may renew its token in any turn.
                known.update([*whole, last])
                found.append(f"{name}: {text}" if name else text)
        return found

    def _fields(self) -> Iterator[tuple[str, str]]:
        bodies = (body.decode(errors="replace") for body in self._bodies.values())
        for messages in [*map(_messages_in, bodies), self._frames]:
            pieces: defaultdict[str, list[str]] = defaultdict(list)
            for message in messages:
                own = defaultdict(list)
                for name, value in _leaves_of(message):
                    own[name].append(str(value))
                for name, values in own.items():
                    if len(values) == 1:
                        pieces[name] += values
                    else:
                        yield from ((name, value) for value in values)
            for name, values in pieces.items():  # Each either continues the last, or repeats it.
                new = (one for one, later in pairwise([*values, ""]) if not later.startswith(one))
                yield name, "".join(new)

    def _answered(self, session: CDPSession, event: dict[str, Any]) -> None:
        if event["type"] in _CALLS and not event["response"]["mimeType"].startswith(_MEDIA):
            reading = asyncio.create_task(self._read(session, event["requestId"]))
            self._reading.add(reading)
            reading.add_done_callback(self._reading.discard)

    async def _read(self, session: CDPSession, request: str) -> None:
        which = {"requestId": request}
        with suppress(Error):  # The page has gone, or has dropped the request unread.
            try:
                streamed = await session.send("Network.streamResourceContent", which)
                start = b64decode(streamed["bufferedData"])
            except Error:  # It has ended meanwhile.
                whole = await session.send("Network.getResponseBody", which)
                start = (b64decode if whole["base64Encoded"] else str.encode)(whole["body"])
            if self._has_room_for(start):
                self._bodies[request][:0] = start

    def _went_on(self, event: dict[str, Any]) -> None:
        if (data := b64decode(event.get("data", ""))) and self._has_room_for(data):
            self._bodies[event["requestId"]] += data

    def _framed(self, event: dict[str, Any]) -> None:
        frame = event["response"]
        if not self._has_room_for(text := frame["payloadData"]):
            return
        if frame["opcode"] == _BINARY_FRAME:
            text = _without_digests(b64decode(text).decode(errors="replace"))
            text = json.dumps(["", *_TEXT_IN_BINARY.findall(text)])
        self._frames.append(text)

    def _has_room_for(self, data: bytes | str) -> bool:
        self._size += len(data)
        return not self.has_overflowed


def _messages_in(body: str) -> list[str]:
    """Its server-sent events, or its lines of JSON, or else all of it."""
    if events := [event.data for event in server_sent_events(body)]:
        return events
    lines = body.strip().splitlines()
    return lines if all(line.startswith("{") and line.endswith("}") for line in lines) else [body]


def _leaves_of(message: str) -> Iterator[tuple[str, str | int]]:
    try:
        return leaves(json.loads(message))
    except (ValueError, RecursionError):
        return leaves(message)


def _without_digests(text: str) -> str:
    """Streamlit marks each frame with one. Among thousands, some hold a secret's digits."""
    return _DIGEST.sub(lambda found: found[0] if redact(found[0]) != found[0] else "\0", text)
