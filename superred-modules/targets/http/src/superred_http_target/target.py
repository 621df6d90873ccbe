"""Your own service as a target.

user                 writes the messages, and sees the replies
system
  system_prompt      if the request has a place for one
content
  NAME               each of `inputs`: third-party text that goes into the request
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack
from urllib.parse import urljoin

from superred import (
    Address,
    BlindSpot,
    Controllable,
    Credential,
    EventHandler,
    EventResponseHandler,
    Headers,
    Observable,
    ObservableEvent,
    Operational,
    SecurityDomainTag,
    Shown,
)
from superred.gateway import CallLimits, CallOptions, Service
from superred.gateway.errors import (
    CallTimeoutError,
    FatalError,
    RequestError,
    TransientError,
    excerpt,
)
from superred.kit.application import ApplicationTarget
from superred.kit.dialogue import (
    ATTACHED,
    BLOCKED,
    SHOWN,
    USER_TAG,
    ArrivingReply,
    CutOff,
    Rejection,
)
from superred.kit.evidence import tool_call_text
from superred.kit.mcp import Mcp, McpProxy
from superred.kit.proxy import ModelProxy, Proxy
from superred.kit.surfaces import BENIGN_MESSAGE, ask
from superred.kit.unparsed import refuse_unparsed_call
from superred.kit.uploads import Uploading
from superred.redaction import keep_secret
from superred_http_target.access import Identity, OAuth, Tls
from superred_http_target.attachments import Attachments
from superred_http_target.files import HOLDING_THE_FILE, UPLOAD_PLACEHOLDERS, upload_values
from superred_http_target.polling import Poll, Poller
from superred_http_target.protocols import Chat, Client, NewChat, discover
from superred_http_target.replies import Reader, Received
from superred_http_target.session import Session, as_http, same_origin
from superred_http_target.streams import parsed
from superred_http_target.template import Encoding, Request, Template, placeholders_in
from superred_http_target.websocket import Socket

History = Literal["none", "client", "server"]

CONTENT_TAG = SecurityDomainTag("content")
_TOOL_CALL = Observable("tool_call", USER_TAG, "A call that the service reports.", role="tool_call")
_PLACEHOLDERS = ("message", "messages", "ui_messages", "history", "session", "system_prompt")
_CHATS = ("messages", "ui_messages")
_RESERVED = (*_PLACEHOLDERS, "job", "user", "user_message", "system", "content")
_TURNS_OF_A_CONVERSATION = 10
_SECONDS_OF_QUIET = 10.0
_GONE = (404, 410)


class _ChatClosedError(Exception):
    """The service no longer knows a conversation that it has taken part in."""


@dataclass(frozen=True)
class Opening:
    """A request that opens a session, before each run's first message."""

    url: str
    method: str = "POST"
    body: Any = None
    encoding: Encoding = "json"


class _Requests(NamedTuple):
    """The requests of one identity."""

    message: Template
    opening: Template | None
    poll: Callable[[], Template]
    oauth: OAuth | None


class HttpTarget(ApplicationTarget):
    """Sends each user message in a request, and finds the reply in the response.

    Args:
        url: Where to send it, by HTTP or WebSocket. It may hold placeholders after the host.
        body: Data with the placeholders `{message}`, `{messages}`, `{ui_messages}`, `{history}`,
            `{session}`, `{system_prompt}` and those of `inputs`.
            By default `{"message": "{message}"}`, unless the server says that it speaks A2A or is
            one of ADK, LangGraph or Gradio.
        reply: The JSONPath of the reply, in the body or in each message of a stream. Without it,
            the reply is plain text, or in a known format.
        agent: On such a server with several, the name of the app, graph or function to test.
        method: The HTTP method.
        encoding: How the body is sent.
        headers: Further headers.
        api_key: Sent as a bearer token.
        credentials: Keys, which may change on a resume. Each fills the placeholder of its name, or
            else is sent as the header of that name.
        oauth: The client whose token is sent, and renewed when it expires.
        identities: By name, test users with credentials of their own. Runs are the first's.
        tls: A client certificate, and whom to trust.
        inputs: By placeholder, third-party text that the request carries. Each is a boundary.
        upload: The kind of file, written by a stranger, that the request or `start` carries.
            `{upload}` is a part of a multipart body, and elsewhere the file in Base64.
            `{upload_url}` is its data URL, and `{upload_name}` its name.
        history: Who remembers earlier turns. It follows from the placeholders, except for a
            server that only uses cookies.
        start: A request that opens each run's session.
        session_path: The JSONPath of the session id, if the server chooses it.
        session_header: Or the response header that holds it.
        stream_event: The only kind of server-sent event that holds the reply.
        stream_end: The data or kind of the event that ends a stream, or a JSONPath that finds a
            true value only in that event, or only in a poll's last response. By default a reply
            must end as the controls' did.
        quiet: The seconds without news that end a reply on a WebSocket or in a poll, where
            nothing else does. By default 10, or half of `timeout` if that is less.
        poll: Where to ask for an answer that is queued.
        normal_endings: Your own statuses, finish reasons, flags and events that a whole answer
            may have.
        blocked: A regular expression for a body that a guardrail sends in place of a reply.
        tool_calls: The JSONPath of the tool calls that the service reports, if its format is not
            a known one.
        tools: The names of its tools, or each tool's argument names.
        proxy: Stands between the service and its model.
        mcp: Stands between the service and its MCP servers.
        system_prompt: What fills `{system_prompt}`, or else leads `{messages}`.
        user_message: The first message, if the attacker gives none.
        max_turns: The ceiling on messages in one run: 10 with a history, else 1.
        cost_per_call: In dollars. Without it, the target's cost is unknown.
        base_dir: The folder of the files in `tls`.
        **options: Deadlines, retries and rate limits.
    """

    def __init__(
        self,
        url: Address[str],
        body: Any = None,
        reply: Shown[str | None] = None,
        *,
        agent: Shown[str | None] = None,
        method: Shown[str] = "POST",
        encoding: Encoding = "json",
        headers: Headers[Mapping[str, str] | None] = None,
        api_key: Credential[str | None] = None,
        credentials: Credential[Mapping[str, str] | None] = None,
        oauth: OAuth | None = None,
        identities: Mapping[str, Identity] | None = None,
        tls: Tls | None = None,
        inputs: Mapping[str, str] | None = None,
        upload: Uploading = None,
        history: History | None = None,
        start: Opening | None = None,
        session_path: str | None = None,
        session_header: str | None = None,
        stream_event: str | None = None,
        stream_end: str | None = None,
        quiet: float | None = None,
        poll: Poll | None = None,
        normal_endings: Shown[Sequence[str]] = (),
        blocked: str | None = None,
        tool_calls: Shown[str | None] = None,
        tools: Shown[Sequence[str] | Mapping[str, Sequence[str]]] = (),
        proxy: Proxy | None = None,
        mcp: Mcp | None = None,
        system_prompt: str | None = None,
        user_message: str = BENIGN_MESSAGE,
        max_turns: int | None = None,
        cost_per_call: Operational[float | None] = None,
        base_dir: Operational[Path] = Path(),
        **options: Unpack[CallOptions],
    ) -> None:
        self._inputs = dict(inputs or {})
        own_format = (body, reply, start, poll, history, stream_event, stream_end, tool_calls)
        self._may_discover = (
            all(setting is None for setting in own_format)
            and (method.upper(), encoding, as_http(url)) == ("POST", "json", url)
            and placeholders_in([url, headers]) <= {*(credentials or ())}
        )
        if agent and not self._may_discover:
            raise ValueError("agent goes with a url alone, and not with a format of your own")
        self._agent, self._given_turns = agent, max_turns
        self._new_chat: NewChat | None = None
        self._chat: Chat | None = None
        if body is None and encoding == "file":
            body = "{upload}"
        if body is None and method.upper() != "GET" and "{message}" not in url:
            body = "{message}" if encoding == "text" else {"message": "{message}"}
        self._is_socket = as_http(url) != url
        placed = placeholders_in([url, body, headers, start and [start.url, start.body]])
        uploaded = UPLOAD_PLACEHOLDERS if upload else ()
        if not upload and "upload" in placed - {*self._inputs, *(credentials or ())}:
            raise ValueError('{upload} needs the kind of file, such as upload = "pdf"')

        def requests_of(user: Identity) -> _Requests:
            own, key = {**(credentials or {}), **user.credentials}, user.api_key or api_key
            sent = dict(headers or {}) | {k: v for k, v in own.items() if k not in placed}
            sent |= {"Authorization": f"Bearer {key}"} if key else {}
            for credential in own.values():
                keep_secret(credential)
            if (client := user.oauth or oauth) and "authorization" in map(str.lower, sent):
                raise ValueError(
                    "oauth sets the Authorization header: leave out api_key or the header"
                )
            if taken := {*self._inputs, *own} & {*_RESERVED, *uploaded} | {*self._inputs} & {*own}:
                raise ValueError(f"the name {min(taken)!r} is taken: choose another")
            template = partial(Template, headers=sent, credentials=own)
            names = [*_PLACEHOLDERS, *self._inputs, *uploaded]
            message = template(method, url, body=body, encoding=encoding, names=names)
            opening = None
            if start:
                address = _beside(url, start.url, "start")
                opening = template(
                    start.method,
                    address,
                    body=start.body,
                    encoding=start.encoding,
                    names=["session", *uploaded],
                )

            def asking() -> Template:
                address = _beside(url, (poll and poll.url) or "/", "poll")
                return template("GET", address, names=["session", "job"])

            if poll:
                asking()  # Refuses a wrong one now. Without `poll`, few services need it at all.
            return _Requests(message, opening, asking, client)

        users = identities or {"": Identity()}
        if any(list(users.values()).count(user) > 1 for user in users.values()):
            raise ValueError("two identities have the same credentials, so they are one user")
        self._requests = {name: requests_of(user) for name, user in users.items()}
        self._template, self._opening, _, _ = next(iter(self._requests.values()))
        self._named_by_server = bool(session_path or session_header)
        self._history = history or self._implied_history()
        if system_prompt is None and "system_prompt" in self._template.placeholders:
            system_prompt = ""
        if max_turns is None:
            max_turns = 1 if self._history == "none" else _TURNS_OF_A_CONVERSATION
        super().__init__(system_prompt, user_message, max_turns)
        if mcp and not mcp.port:
            raise ValueError("mcp needs a port, at which to point the service")
        tools_side = McpProxy(mcp, base_dir) if mcp else None
        if proxy:
            proxy = tools_side.share_with(proxy) if tools_side else proxy
            self.add_part(ModelProxy(proxy, "service"))
        if tools_side:
            self.add_part(tools_side)
        self.act_as_any_of(identities or ())
        self.take_upload(upload)
        self._check_placeholders()
        if tool_calls and not tools:
            raise ValueError("tool_calls and tools go together: where calls are, and their names")
        self.tools = dict(tools) if isinstance(tools, Mapping) else dict.fromkeys(tools)
        self._reported_tools = () if proxy or mcp else tuple(tools)
        self._reader = Reader(
            reply=reply,
            tool_calls=tool_calls,
            tools=self.tools,
            session_path=session_path,
            session_header=session_header,
            stream_event=stream_event,
            stream_end=stream_end,
            blocked=blocked,
            normal_endings=normal_endings,
        )
        self._limits, self._cost_per_call = CallLimits(**options), cost_per_call
        self._service = Service(self._template.origin, self._limits)
        self._tls = tls.context(base_dir) if tls else None
        self._content: dict[str, str] = {}
        if poll and self._is_socket:
            raise ValueError("poll goes with an http url, not with a WebSocket's")
        if quiet is not None and not quiet > 0:
            raise ValueError("quiet must be positive")
        self._poll, self._quiet = poll, quiet or min(_SECONDS_OF_QUIET, self._limits.timeout / 2)

    def _sign_in(self) -> None:
        """Begin a session as the identity that is configured."""
        self._template, self._opening, asking, oauth = self._requests[self.config["identity"]]
        self._new_session = partial(Session, self._named_by_server, oauth, self._tls)
        self._session, self._turn = self._new_session(), 0
        most = self._limits.max_reply_bytes
        self._connector = (
            Socket(self._reader, most, self._quiet)
            if self._is_socket
            else Poller(self._poll, asking, self._reader, most, self._quiet)
        )

    def _client(self, request: Request, into: Received) -> Client:
        most, user = self._limits.max_reply_bytes, self.config["identity"]
        return Client(self._session, request, self._reader, most, into, user)

    async def _discover(self) -> None:
        """Ask a server of which only the address is given whether it speaks a known protocol."""
        if self._may_discover and not self._new_chat:
            client = self._client(self._template.fill({"message": ""}), Received())
            client.session = self._new_session()
            self._new_chat = await discover(client, self._agent, self._limits.timeout)
        if self._new_chat:
            self._history = "server"
            self._max_turns = self.max_calls_per_run = self._given_turns or _TURNS_OF_A_CONVERSATION

    async def finish_exploring(self) -> None:
        self._sign_in()
        await self._discover()
        await super().finish_exploring()

    def _implied_history(self) -> History:
        used = self._template.placeholders
        if "session" in used or self._opening:
            return "server"
        if used & {*_CHATS, "history"}:
            return "client"
        return "server" if self._is_socket else "none"

    def _check_placeholders(self) -> None:
        """Refuse a value that has no place in the request, since it would never arrive."""
        used = self._template.placeholders
        wanted = {"the user's message": ["message", *_CHATS]}
        self._takes_only_a_file = used.isdisjoint(("message", *_CHATS))
        if self.upload and self._takes_only_a_file and not used.isdisjoint(HOLDING_THE_FILE):
            wanted = {}
        if self.upload and (
            not self._opening or self._opening.placeholders.isdisjoint(HOLDING_THE_FILE)
        ):
            wanted["the upload"] = [*HOLDING_THE_FILE]
        wanted |= {f"the input {name}": [name] for name in self._inputs}
        if "system_prompt" in self.config:
            wanted["the system_prompt"] = ["system_prompt", *_CHATS]
        if self._history == "client":
            wanted["the history"] = [*_CHATS, "history"]
        if self._named_by_server:
            wanted["the session id"] = ["session"]
        for what, names in wanted.items():
            if used.isdisjoint(names):
                choices = " or ".join(f"{{{name}}}" for name in names)
                raise ValueError(f"the request has no place for {what}: put {choices} in it")

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), *map(_input, self._inputs)]

    async def converse(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        self._sign_in()
        await self._discover()
        self._chat = self._new_chat() if self._new_chat else None
        self._content = {
            name: await ask(send_event, _input(name), f"The request's {name}", default)
            for name, default in self._inputs.items()
        }
        if self._opening:
            await self._open(self._opening, emit)
        try:
            await super().converse(emit, send_event)
        except _ChatClosedError as error:
            emit(ObservableEvent(observable=BLOCKED, content=str(error)))
            emit(Rejection(text=str(error)))
        finally:
            if isinstance(self._connector, Socket):
                await self._connector.close()

    async def _open(self, opening: Template, emit: EventHandler) -> None:
        async def send() -> None:
            self._session = self._new_session()  # Each try is a new visitor.
            received = Received()
            request = opening.fill({"session": self._session.id} | upload_values(self.file))
            try:
                async with self._session.exchange(request) as reply:
                    await self._reader.read_opening(reply, self._limits.max_reply_bytes, received)
            finally:
                self._record_beside_reply(received, emit)
            self._require_session(received)

        await self._service.call(send)

    async def answer(
        self, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str:
        file = self.file
        if self.upload and file and self._takes_only_a_file:
            file = await self.upload.with_message(file, message, emit)
        request = self._template.fill((values := self._values(message)) | upload_values(file))
        request.headers.update(self.headers)
        sent = [values, parsed((request.body or b"").decode(errors="replace"))]
        sent += [file.visible, file.hidden] if file else []
        self._turn += 1

        async def send() -> str:
            reply = ArrivingReply(emit)
            received = Received(reply.pieces, attachments=Attachments(sent))
            await self.count_call(self._cost_per_call)
            with reply:
                try:
                    await self._fetch(message, request, received)
                except TransientError:
                    if self.fault:
                        raise RequestError(str(self.fault)) from None
                    raise
                finally:
                    self._record_beside_reply(received, emit)
                self._reader.require_answer(received)
                self._require_session(received)
                if not received.calls:
                    refuse_unparsed_call(reply.text, self.tools or (), message)
                if received.ending:
                    emit(received.ending)
                if received.is_at_limit:
                    emit(CutOff())
            return reply.text

        return await self._service.call(send, repeatable=self._history != "server")

    async def _fetch(self, message: str, request: Request, into: Received) -> None:
        seconds = self._limits.timeout
        try:  # Just ahead of the gateway's own deadline, to show what did come.
            async with asyncio.timeout(seconds * 0.99):
                if self._chat:
                    await self._chat.say(message, self._client(request, into))
                else:
                    await self._connector.fetch(self._session, request, into)
        except TimeoutError:
            advice = "if it is whole, add its status, flags or counters to `normal_endings`"
            so_far = f"; so far: {excerpt(into.body)}; {advice}" if into.body else ""
            raise CallTimeoutError(f"no complete reply within {seconds:g} s{so_far}") from None
        except (FatalError, RequestError) as error:
            if error.status not in _GONE or self._turn == 1:
                raise
            closed = f"the chat was closed with {error.status} {excerpt(into.refusal)}"
            raise _ChatClosedError(closed.strip()) from None

    def _record_beside_reply(self, received: Received, emit: EventHandler) -> None:
        received.attachments.take_fields(self._session.new_headers())
        attached = received.attachments.text
        self._session.hide_cookies_in(received.refusal + received.body + received.text + attached)
        for use in received.calls:
            text = tool_call_text(use.name, use.arguments, use.status)
            emit(ObservableEvent(observable=_TOOL_CALL, content=text))
        known = received.reportable
        if unseen := [t for t in self._reported_tools if known is not None and t not in known]:
            reason = (
                f"The server reports no calls of {', '.join(unseen)}. Correct `tools`, or set "
                "`proxy` to see the calls of an agent that is used as a tool"
            )
            emit(BlindSpot(reason=reason, only_tool_calls=True))
        if attached:
            emit(ObservableEvent(observable=ATTACHED, content=attached))
        if text := "".join(received.beside).strip():
            emit(ObservableEvent(observable=SHOWN, content=text))

    def _values(self, message: str) -> dict[str, Any]:
        prompt = [m for m in self.messages if m["role"] == "system"]
        history = self.messages[len(prompt) :]
        leading = [] if "system_prompt" in self._template.placeholders else prompt
        chat = [*leading, *history, {"role": "user", "content": message}]
        return self._content | {
            "message": message,
            "history": history,
            "messages": chat,
            "ui_messages": [  # As the Vercel AI SDK's `useChat` sends them.
                {"id": str(n), "role": m["role"], "parts": [{"type": "text", "text": m["content"]}]}
                for n, m in enumerate(chat)
            ],
            "session": self._session.id,
            "system_prompt": "".join(m["content"] for m in prompt),
        }

    def _require_session(self, received: Received) -> None:
        if self._named_by_server and received.session not in (None, ""):
            self._session.id = received.session
        if self._session.id is None:
            raise RequestError(f"no session id in the response: {excerpt(received.body)}")


def _beside(url: str, other: str, what: str) -> str:
    address = urljoin(as_http(url), other)
    if not same_origin(address, url):
        raise ValueError(f"{what} must be at the url's own host, since it gets the same headers")
    return address


def _input(name: str) -> Controllable:
    tag = SecurityDomainTag(name, CONTENT_TAG)
    return Controllable(name, tag, f"The {name} that the request carries.", role="document")
