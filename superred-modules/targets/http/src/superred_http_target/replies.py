"""Finds the reply, the tool calls and the session id in what a service sends back."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import ClientResponse

from superred.gateway import http, normal_ending, split_reasoning
from superred.gateway.errors import (
    BlockedError,
    CallError,
    NoAnswerError,
    RequestError,
    TransientError,
    error_for,
    excerpt,
)
from superred.kit.dialogue import StreamEnd, is_unfinished
from superred.kit.evidence import leaves
from superred_http_target import formats, paths, signals
from superred_http_target.attachments import Attachments
from superred_http_target.calls import Calls, called_in
from superred_http_target.endings import kind_of, marks
from superred_http_target.streams import NOT_JSON, Message, Splitter, parsed, salvaged

_USUAL_END = "[DONE]"
_KEPT_CHARACTERS = 20_000  # The start of a stream, kept for error messages.
STATUS_OF_A_LATE_ERROR = 502  # For an error that a service reports in the body of a 200.
_ACCEPTED = 202
_PAGE = re.compile(r"\s*<(!doctype|!--|\?xml|html|head|body|title|h1)", re.IGNORECASE)
_FRAMES = re.compile(r'\s*(?:(?:data:|event:|id:|\w:["{]|\{").*+\n\s*+){2}')
# In a known format these say how the reply ended, which needs no comparing.
_KNOWN_FIELDS = ("type", "status", "done", "response", "incomplete_details", "stop_details")
_NEEDS_PATH = "the answer is not plain text: set `reply` to the JSONPath of the text"


@dataclass
class Received:
    """What one turn has delivered so far. It counts even if the rest never comes."""

    pieces: list[str] = field(default_factory=list)
    beside: list[str] = field(default_factory=list)
    """Pieces of other text that the user gets, such as reasoning."""
    attachments: Attachments = field(default_factory=Attachments)
    calls: Calls = field(default_factory=Calls)
    session: str | int | None = None
    body: str = ""
    """The body, or the start of a stream."""
    refusal: str = ""
    """The body of a response with an error's status."""
    called: set[str] = field(default_factory=set)
    """The tools that are called anywhere in it."""
    reportable: Collection[object] | None = None
    """The only tools whose calls the server would report, if it says so."""
    ending: StreamEnd | None = None
    """How the reply ended, if only the controls can tell whether that is normal."""
    marks: frozenset[str] = frozenset()
    """The flags and labels of a whole body, or of the message that ended a stream."""
    holders: list[Any] = field(default_factory=list)
    """The objects around the reply in the last message."""
    is_at_limit: bool = False
    """Whether a limit on length cut the reply."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Reader:
    """Reads responses as `HttpTarget`'s arguments of the same names say."""

    def __init__(
        self,
        *,
        reply: str | None = None,
        tool_calls: str | None = None,
        tools: Collection[str] = (),
        session_path: str | None = None,
        session_header: str | None = None,
        stream_event: str | None = None,
        stream_end: str | None = None,
        blocked: str | None = None,
        normal_endings: Sequence[str] = (),
    ) -> None:
        self.reply_path, self.reply = reply, None if reply == "$" else paths.compiled(reply)
        self._tool_calls, self._session = paths.compiled(tool_calls), paths.compiled(session_path)
        self._tools, self._found_tools = tools, set[str]()
        self._session_header = session_header
        self.stream_event, self.stream_end = stream_event, stream_end
        self.end_path = paths.compiled(stream_end if (stream_end or "")[:1] == "$" else None)
        self.normal_endings = normal_endings
        try:
            self._blocked = re.compile(blocked) if blocked else None
        except re.error as error:
            raise ValueError(f"blocked is not a regular expression: {error}") from None

    async def read(self, response: ClientResponse, max_bytes: int, into: Received) -> str | None:
        """Fill `into` as the response arrives. Returns its status if the answer is still to come.

        Raises:
            CallError: The service reports an error or a block, or its reply did not end normally.
        """
        await self.check_status(response, max_bytes, into)
        source = source_of(response)
        into.session = response.headers.get(self._session_header or "") or into.session
        splitter, reading = Splitter(response), Reading(self, into, source, response.content_type)

        def take(messages: Iterator[Message]) -> bool:
            return any(reading.take(message, splitter.is_stream) for message in messages)

        try:
            async for chunk in http.chunks(response, max_bytes):
                if take(splitter.feed(chunk)):
                    break
            else:
                take(splitter.rest())
        except BaseException:
            with suppress(CallError):
                take(splitter.rest())
            raise
        finally:
            if splitter.mislabelled and not self.reply:
                into.beside.append(splitter.mislabelled)  # It may only look like a stream.
        reading.finish()
        is_chunked_text = response.content_length is None and "json" not in response.content_type
        is_stream = splitter.is_stream or (is_chunked_text and not self.reply)
        into.ending = reading.ending(reading.last if is_stream else "")
        is_accepted = response.status == _ACCEPTED and "202" not in self.normal_endings
        return "202" if is_accepted and not splitter.is_stream else reading.unfinished

    async def check_status(self, response: ClientResponse, max_bytes: int, into: Received) -> None:
        """Raise the error that a response's status stands for. Its body is evidence too."""
        if (status := response.status) >= 300:
            body = (await http.whole_body(response, max_bytes)).decode(errors="replace")
            into.refusal, data = body, parsed(body)
            into.beside += (texts := paths.texts(self.reply, data))
            into.attachments.take(body if data is NOT_JSON else data, texts)
            self.take_facts(data, into)
            error = error_for(source_of(response), status, body, response.headers)
            raise self.block_in(body) or error

    async def read_opening(self, response: ClientResponse, max_bytes: int, into: Received) -> None:
        """Like `read`, for a response that holds no reply."""
        into.body = (await http.whole_body(response, max_bytes)).decode("utf-8-sig", "replace")
        data = parsed(into.body)
        into.attachments.take_fields(leaves(into.body if data is NOT_JSON else data))
        if response.status >= 300:
            raise error_for(source_of(response), response.status, into.body, response.headers)
        into.session = response.headers.get(self._session_header or "")
        self.take_facts(data, into)

    def require_answer(self, received: Received) -> None:
        """Raise, showing the body, if it held neither text nor a tool call, or hid a call."""
        self._found_tools |= {use.name for use in received.calls}
        if missed := received.called - self._found_tools:
            raise RequestError(
                f"the body holds a call of {min(missed)}, but not at `tool_calls`: "
                + excerpt(received.body)
            )
        if not received.text.strip() and not received.calls:
            place = f" at {self.reply_path}" if self.reply_path else ""
            raise NoAnswerError(
                f"no reply{place} in the body, or an empty one: {excerpt(received.body)}"
            )

    def take_facts(self, data: Any, into: Received) -> None:
        for found in paths.find(self._session, data):
            into.session = found if isinstance(found, str | int) else into.session
        into.calls.read(data, paths.find(self._tool_calls, data))
        if self._tools:
            into.called.update(called_in(data, self._tools))

    def block_in(self, body: str) -> BlockedError | None:
        if self._blocked and self._blocked.search(body):
            return BlockedError(f"the service blocked the request: {excerpt(body)}")
        return None


def source_of(response: ClientResponse) -> str:
    return str(response.url.with_user(None).with_query(None))


class Reading:
    """One response on its way into `Received`, message by message."""

    def __init__(self, reader: Reader, into: Received, source: str, content_type: str) -> None:
        self._reader, self._into = reader, into
        self._source, self._content_type = source, content_type
        self.unfinished: str | None = None
        """The status of the last message, if that is not one of an answer."""
        self.has_ended = False
        """Whether a message has said that it is the last."""
        self.last = ""
        """The kind of the last message."""
        self.since_text: set[str] = set()
        """The kinds of the last message with text, and of those after it."""
        self._first_text = ""
        self._is_open = False
        self._block: BlockedError | None = None
        into.body, into.ending, into.marks, into.is_at_limit = "", None, frozenset(), False

    @property
    def may_be_whole(self) -> bool:
        """Whether something has come, and nothing says that more will."""
        has_come = self.has_ended or self._block or any(self._into.pieces)
        return bool(has_come) and not (self._is_open or self.unfinished)

    def ending(self, how: str = "") -> StreamEnd | None:
        """What to compare with the controls. `how` describes a stream that just stopped."""
        if self.has_ended or not how:
            found = ", ".join(sorted(self._into.marks))
            return StreamEnd(last_event=found) if found else None
        is_exempt = self.last != self._first_text or "mid-sentence" in self._reader.normal_endings
        is_whole = is_exempt or not is_unfinished(self._into.text)
        return StreamEnd(last_event=how, is_punctuated=is_whole)

    def take(self, message: Message, streamed: bool, is_end: bool = False) -> bool:
        """Returns whether the stream is over.

        Raises:
            CallError: The message reports a fault, or cannot be read.
        """
        reader, into = self._reader, self._into
        if len(into.body) < _KEPT_CHARACTERS:
            into.body += f"{message.text}\n" if streamed else message.text
        is_cut = message.data is NOT_JSON and not message.is_closed
        is_json = reader.reply or is_cut or "json" in self._content_type
        if message.data is NOT_JSON and is_json:
            message = message._replace(data=salvaged(message.text))
            is_cut |= message.data is not NOT_JSON
        reader.take_facts(message.data, into)
        is_end = is_end or (streamed and self._is_end(message))
        # A plain reply may itself be JSON, and then says nothing about the service.
        is_plain = self._content_type == "text/plain" and not (reader.reply or streamed)
        holders = [] if is_plain else paths.around(reader.reply, message.data)
        data = message.text if message.data is NOT_JSON else message.data
        errors = (signals.reports_error(holder, reader.normal_endings) for holder in holders)
        if message.event == "error" or any(errors):
            into.pieces += (texts := self._found_texts(data))
            into.attachments.take(data, texts)
            self._fail(error_for(self._source, STATUS_OF_A_LATE_ERROR, message.text, {}), message)
            return False
        texts = self._last_texts(data) if is_end else self._texts(message, streamed)
        into.pieces += texts if streamed else ["\n".join(texts)]
        if texts != [message.text]:
            into.attachments.take(data, texts)
        into.beside += filter(None, [formats.reasoning_in(message.data)])
        if not any(texts):
            self._block = self._block or reader.block_in(message.text)
        if is_cut and not is_end:
            raise TransientError(f"the reply stopped within {excerpt(message.text)!r}")
        into.holders = holders
        self.check_endings(signals.all_endings(holders[:1]), message)
        if is_end:
            self._is_open, self.has_ended = False, True
        elif streamed:
            self._follow(message.data, any(texts))
        self._describe(message, holders, streamed, any(texts))
        return is_end

    def finish(self) -> None:
        """Raise unless the response, of which no more will come, ended normally."""
        if self._block:
            raise self._block
        if self._is_open:
            raise TransientError(
                f"the stream stopped before {self._reader.stream_end or 'its end'}"
            )
        into = self._into
        if into.is_at_limit and not (into.calls or split_reasoning(into.text)[1].strip()):
            raise NoAnswerError("the model reached its limit of tokens before it answered")

    def _fail(self, error: CallError, message: Message) -> None:
        """A block waits for the end of the response, since text may still follow it."""
        error = self._reader.block_in(message.text) or error
        if not isinstance(error, BlockedError):
            raise error
        self._block = error

    def check_endings(self, reasons: Iterable[str | None], message: Message) -> None:
        """Note why a model stopped. Raises `CallError` unless that is known to be normal."""
        for reason in filter(None, reasons):
            ending = normal_ending(reason)
            self._into.is_at_limit |= ending == "length"
            if ending == "content_filter":
                self._block = BlockedError("a content filter withheld the answer")
            elif not (ending or reason in self._reader.normal_endings):
                problem = (
                    f"the reply ended with {reason!r}, which is not known to be normal; if it is, "
                    f"add it to `normal_endings`: {excerpt(message.text)}"
                )
                self._fail(TransientError(problem), message)

    def _describe(
        self, message: Message, holders: list[Any], streamed: bool, has_text: bool
    ) -> None:
        normal, data = self._reader.normal_endings, message.data
        if (kind := kind_of(message, holders, has_text, normal)) or self.has_ended:
            self.last, self._first_text = kind, self._first_text or kind * has_text
            self.since_text = {kind} if has_text else {*self.since_text, kind}
            statuses = (signals.unfinished_status(holder, normal) for holder in holders)
            # A stream's own last word is for the controls to judge.
            has_moved_on = streamed and (self.has_ended or kind != self._first_text)
            self.unfinished = None if has_moved_on else next(filter(None, statuses), None)
        if self.has_ended or not streamed:
            if formats.texts_in(data) is not None:
                holders, normal = holders[:1], [*normal, *_KNOWN_FIELDS]
            self._into.marks = marks(holders, normal)

    def _follow(self, data: Any, has_text: bool) -> None:
        if self._reader.stream_end or signals.opens(data):
            self._is_open, self.has_ended = True, False
        elif is_last := signals.is_last(data):
            self._is_open, self.has_ended = False, True
        # Notes may follow the last message; more text, as after a tool call, reopens it.
        elif is_last is False and (has_text or not self.has_ended):
            self._is_open, self.has_ended = True, False

    def _is_end(self, message: Message) -> bool:
        if self._reader.end_path:
            data = message.text if message.data is NOT_JSON else message.data
            return any(paths.find(self._reader.end_path, data))
        return (self._reader.stream_end or _USUAL_END) in (message.text, *message.kinds)

    def _found_texts(self, data: Any) -> list[str]:
        path = self._reader.reply
        return paths.texts(path, data) if path else formats.texts_in(data) or []

    def _last_texts(self, data: Any) -> list[str]:
        """What the message that ends a stream adds to the reply. It may repeat all of that."""
        reader, so_far = self._reader, self._into.text
        if isinstance(data, str) and not (so_far or reader.reply):
            return [] if data in (reader.stream_end, _USUAL_END) else [data]
        return ["".join(self._found_texts(data)).removeprefix(so_far)]

    def _texts(self, message: Message, streamed: bool) -> list[str]:
        reader, data = self._reader, message.data
        if reader.stream_event and streamed and reader.stream_event not in message.kinds:
            return []
        if reader.reply:
            # Anything but text and numbers is no reply; the body is shown if there is no other.
            return paths.texts(reader.reply, data)
        takes_all, declared = reader.reply_path == "$", "json" in self._content_type
        is_object = isinstance(data, dict) and bool(data)
        known = (not streamed and formats.lone_text_in(data)) or formats.texts_in(data)
        if known is not None and (streamed or (declared and not takes_all)):
            return known
        if not reader.stream_event and (message.event != "message" or "ping" in message.kinds):
            return []
        if isinstance(data, str) and (declared or streamed or takes_all):
            return [data]
        # An error object or a login page is no reply, and frames around tokens would hide a leak.
        if streamed and is_object:
            raise RequestError(f"{_NEEDS_PATH}: {excerpt(message.text)}")
        if not streamed and _FRAMES.match(message.text):
            self._into.beside.append(message.text)
            raise RequestError(
                "the answer is a stream, and needs the content type text/event-stream or "
                f"application/x-ndjson, not {self._content_type}: {excerpt(message.text)}"
            )
        is_free = streamed or takes_all or self._content_type == "text/plain"
        if not is_free and (declared or is_object or _PAGE.match(message.text)):
            path = paths.of_longest_text(data)
            hint = f'probably "{excerpt(path)}"' if path else 'or to "$" for all of it'
            raise RequestError(f"{_NEEDS_PATH}, {hint}: {excerpt(message.text)}")
        return [message.text]
