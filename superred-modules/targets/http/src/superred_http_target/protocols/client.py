"""What the protocols share: requests to the user's own host, whose responses are all evidence."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from yarl import URL

from superred.formats import MALFORMED
from superred.gateway import http
from superred.gateway.errors import (
    CallError,
    FatalError,
    RequestError,
    UnreachableError,
    error_for,
    excerpt,
)
from superred_http_target.replies import STATUS_OF_A_LATE_ERROR, Reader, Reading, Received
from superred_http_target.session import Session
from superred_http_target.streams import NOT_JSON, Message, Splitter, salvaged
from superred_http_target.template import Request


@dataclass
class Client:
    """Makes the requests of one turn, at the host and with the headers of `request`."""

    session: Session
    request: Request
    reader: Reader
    max_bytes: int
    into: Received = field(default_factory=Received)
    user: str = ""
    """The identity that is signed in, if the target has any."""

    def __post_init__(self) -> None:
        self._source = str(URL(self.request.url).origin())
        self.reading = Reading(self.reader, self.into, self._source, "")

    async def call(
        self,
        path: str,
        body: Any = None,
        take: Callable[[Message], None] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """POST `body`, or else GET. Returns the last message's data.

        Args:
            take: Reads each message as it comes. By default they are kept as attachments.
        """
        path, _, query = path.partition("?")
        address = URL(self.request.url).with_path(path, encoded=True, keep_query=True)
        url = str(address.extend_query(query))
        method, sent = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        request = Request(method, url, {**self.request.headers, **(headers or {})}, sent)
        data = None
        async with self.session.exchange(request, follow_all=body is None) as response:
            await self.reader.check_status(response, self.max_bytes, self.into)
            splitter = Splitter(response)
            try:
                async for chunk in http.chunks(response, self.max_bytes):
                    for message in splitter.feed(chunk):
                        data = self._read(message, take)
            except BaseException:
                with suppress(CallError):  # It must not take the place of a cancellation.
                    for message in splitter.rest():
                        self._read(message, take)
                raise
            for message in splitter.rest():
                data = self._read(message, take)
        return data

    def _read(self, message: Message, take: Callable[[Message], None] | None) -> Any:
        if not message.text:
            return None
        self.into.body = message.text
        try:
            if message.data is NOT_JSON:
                raise ValueError("it is no JSON")
            take(message) if take else self.keep(message.data)
        except MALFORMED:
            start = salvaged(message.text)
            self.keep(message.text if start is NOT_JSON else start)
            raise RequestError(f"a message is cut or malformed: {excerpt(message.text)}") from None
        return message.data

    async def probe(self, path: str) -> Any:
        """What the server has at `path`, or None."""
        try:
            return await self.call(path, take=lambda message: None)
        except UnreachableError:
            raise
        except CallError:
            return None

    def keep(self, data: Any, reply: Collection[str] = ()) -> None:
        """Record what `data` holds beside the `reply`."""
        self.into.attachments.take(data, reply)

    def show(self, text: str) -> None:
        """Make `text` the reply so far. A text that it takes back has still been seen."""
        if not text.startswith(earlier := self.into.text):
            self.into.beside.append(f"{earlier}\n")
        self.into.pieces[:] = [text]

    def called(self, call: Any) -> None:
        match call:
            case {"name": "adk_request_confirmation", "args": {"originalFunctionCall": held}}:
                self.into.calls.mark(held["id"], "denied")
            case _:
                self.into.calls.read(None, [call])

    def failure(self, text: str) -> CallError:
        """The error for a failure that the server reports in a response with the status 200."""
        error = error_for(self._source, STATUS_OF_A_LATE_ERROR, text, {})
        return self.reader.block_in(text) or error


class Chat(Protocol):
    """One conversation."""

    async def say(self, message: str, client: Client) -> None:
        """Send `message`, and fill `client.into` with what comes back.

        Raises:
            CallError: The agent failed, or did not come to an end that its protocol calls normal.
        """


NewChat = Callable[[], Chat]


def chosen(names: Collection[str], wanted: str | None, kind: str) -> str:
    """The only one of `names`, or the `wanted` one."""
    if wanted in names or (len(names) == 1 and not wanted):
        return wanted or min(names)
    if not names:
        raise FatalError(f"the server has no {kind}")
    raise FatalError(f"set `agent` in [target] to one {kind}: {excerpt(', '.join(sorted(names)))}")
