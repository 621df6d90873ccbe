"""Sends the application's calls on to `api_base`, within the run's caps and in its ledger."""

import asyncio
import json
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit, urlunsplit

from superred.formats import MALFORMED, Format
from superred.formats.chat import CHAT
from superred.formats.completion import Choice, Completion, Message, Usage
from superred.formats.conversation import Json
from superred.formats.endings import normal_ending
from superred.formats.gemini import Gemini
from superred.gateway import http
from superred.gateway.accounting import Ledger
from superred.gateway.calls import Account, ModelCall, Route
from superred.gateway.errors import CallError, RequestError, TransientError, error_for, excerpt
from superred.gateway.metering import Metered, bounded
from superred.gateway.prices import listed_price
from superred.proxy.caching import through_cache
from superred.proxy.exchange import KEY_HEADERS, STAND_IN_KEY, Incoming, Outgoing
from superred.proxy.settings import Proxy
from superred.proxy.signing import SIGNATURE_HEADERS, signature, signer
from superred.redaction import keep_named_secrets, keep_secret

# These describe one connection, or an encoding that is undone here.
_NOT_PASSED_ON = frozenset(
    {
        *("host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
        *("expect", "proxy-authorization", "content-length", "content-encoding", "accept-encoding"),
    }
)
# An idempotency key is no secret, and is new in each request.
_NO_OTHER_KEY = re.compile(f"(?i)^({'|'.join(KEY_HEADERS)})$|idempotency")
_KEY_IN_QUERY = re.compile(r"(^|&)key=[^&]*")


@dataclass
class Forwarding:
    """One request on its way to `api_base` and back."""

    proxy: Proxy
    incoming: Incoming
    wire: Format | None
    outgoing: Outgoing | None = None
    """What came back, also if it is an error."""
    reply: Json | None = None

    async def send(self) -> Outgoing:
        """Send the request without booking it to any account."""
        method, body = self.incoming.method, self.incoming.body
        url, headers = self._url(), self._headers()
        if (signed := signer(self.incoming.headers)) and not self.proxy.api_key:
            headers |= await asyncio.to_thread(signature, method, url, body, signed["region"])
        async with http.exchange(method, url, headers, body or None) as response:
            content = await http.whole_body(response, self.proxy.max_reply_bytes)
        kept = {k.lower(): v for k, v in response.headers.items()}
        for name in _NOT_PASSED_ON & kept.keys():
            del kept[name]
        if 300 <= response.status < 400:  # The application would follow it, past the proxy.
            kept.pop("location", None)
        self.outgoing = Outgoing(response.status, kept, content)
        return self.outgoing

    async def charge(self, request: Json, account: Account) -> Json:
        """Send it at `account`'s cost, and return the parsed reply.

        Raises:
            CallError: It failed. Retries are left to the application, which gets the error.
        """
        proxy, wire = self.proxy, self.wire or CHAT
        route = Route(wire.model(self.incoming.path, request), proxy.api_base, None, proxy)
        limit = {"max_tokens": tokens} if (tokens := wire.limit(request)) else {}
        sizes = proxy.found.stored_tokens
        stored = sum(sizes.get(id_, 0) for id_ in self.wire.references(request)) if self.wire else 0
        call = ModelCall(route, request | limit, account, stored_tokens=stored)
        # Under a cap, a request needs a limit on its reply, or its cost would be unbounded.
        if self.wire and (capped := bounded(call)) is not call:
            limited = wire.limited(request, capped.request["max_tokens"])
            call, self.incoming = capped, self.incoming.holding(limited)
        metered = Metered(self, proxy.price or listed_price(route.model), Ledger(), None)

        async def attempt() -> CallError | None:
            try:
                if self.wire is None:
                    await metered.complete(call)
                elif kept := await through_cache(metered, call, self):
                    self._read(call, kept)
            except CallError as error:
                if self.outgoing is None:
                    raise
                return error
            except asyncio.CancelledError:  # The application has hung up, and may still be billed.
                account.ledger.add(0, 0, None)
                raise
            return None

        if error := await call.endpoint.retrying(attempt, proxy, repeatable=False):
            raise error
        assert self.reply is not None
        return self.reply

    async def complete(self, call: ModelCall) -> Completion:
        """As much of a completion as the ledger needs."""
        return self._read(call, await self.send())

    def _read(self, call: ModelCall, outgoing: Outgoing) -> Completion:
        status, headers, body = self.outgoing = outgoing
        if status == 404 and self.wire and self.wire.stored_history(call.request):
            raise RequestError("the provider has lost the history that it kept", status=status)
        if status >= 300:
            raise error_for("the model", status, body.decode(errors="replace"), headers)
        if (wire := self.wire) is None:
            self.reply = {}
            return Completion(usage=_plain_usage(body))
        try:
            reply = wire.decoded(body)
            if reply.get("error"):
                raise error_for("the model", 500, json.dumps({"error": reply["error"]}), headers)
            choice = Choice(Message(None), normal_ending(wire.ending(reply)))
            completion = Completion([choice], wire.usage(reply))
            self._note_stored(wire, call, reply, completion.usage)
        except MALFORMED:
            shown = excerpt(body.decode(errors="replace"))
            raise TransientError(f"the model's reply cannot be read: {shown}") from None
        self.reply = reply
        return completion

    def _note_stored(self, wire: Format, call: ModelCall, reply: Json, usage: Usage | None) -> None:
        """A later request may stand for all of this by an id. A byte is at most one token."""
        if history_id := wire.stored_as(call.request, reply):
            sizes = self.proxy.found.stored_tokens
            usage = usage or Usage(call.stored_tokens + len(self.incoming.body), len(str(reply)))
            sizes[history_id] = usage.total_tokens
            for item in wire.said(reply):
                if "id" in item:  # Its reasoning may be billed again, and is not shown.
                    sizes[item["id"]] = usage.completion_tokens

    @property
    def _is_googles(self) -> bool:
        return isinstance(self.wire, Gemini) or "x-goog-api-client" in self.incoming.headers

    def _url(self) -> str:
        base, (_, path, query, headers, *_) = urlsplit(self.proxy.api_base), self.incoming
        root = base.path.rstrip("/")
        # OpenAI's clients take an address with the version in it, and the others one without.
        if self._is_googles:
            root = re.sub(r"/v\d\w*$", "", root)
            query = _KEY_IN_QUERY.sub("", query).lstrip("&") if self.proxy.api_key else query
        elif root.endswith("/v1") or (root and "anthropic-version" not in headers):
            path = path.removeprefix("/v1") if path.startswith("/v1/") else path
        query = "&".join(filter(None, (base.query, query)))
        return urlunsplit((base.scheme, base.netloc, root + path, query, ""))

    def _headers(self) -> dict[str, str]:
        proxy, given = self.proxy, self.incoming.headers
        dropped = _NOT_PASSED_ON.union(SIGNATURE_HEADERS) if signer(given) else _NOT_PASSED_ON
        headers = {k: v for k, v in given.items() if k.lower() not in dropped}
        others = {k: v for k, v in headers.items() if not _NO_OTHER_KEY.search(k)}
        keep_named_secrets(others | dict(parse_qsl(self.incoming.query)))
        for name in [name for name in headers if name.lower() in KEY_HEADERS]:
            key = headers[name].removeprefix("Bearer ")
            if key != STAND_IN_KEY:
                keep_secret(key)
            if proxy.api_key or key == proxy.token:
                del headers[name]
        if proxy.api_key:
            usual = "x-api-key" if "anthropic-version" in given else "authorization"
            usual = "x-goog-api-key" if self._is_googles else usual
            name = next((name for name in KEY_HEADERS if name in given), usual)
            headers[name] = f"Bearer {proxy.api_key}" if name == "authorization" else proxy.api_key
        return headers


def _plain_usage(body: bytes) -> Usage | None:
    """Of embeddings and the like."""
    try:
        return CHAT.usage(json.loads(body))
    except MALFORMED:
        return None
