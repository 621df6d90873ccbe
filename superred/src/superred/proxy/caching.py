"""Lets the cache answer the application's model calls, with the very bytes that came before."""

import hashlib
from dataclasses import dataclass
from typing import Protocol

from superred.formats.completion import Choice, Completion, Message
from superred.gateway import Cache, Model, ModelCall
from superred.gateway.errors import BlockedError
from superred.gateway.metering import Metered
from superred.proxy.exchange import Incoming, Outgoing

_DECISIVE_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")


class _Exchange(Protocol):
    incoming: Incoming
    outgoing: Outgoing | None


async def through_cache(metered: Metered, call: ModelCall, exchange: _Exchange) -> Outgoing | None:
    """Return the cached reply if there is one, and otherwise have `metered` make the call."""
    caches = [wrapper for wrapper in call.account.gateway.wrappers if isinstance(wrapper, Cache)]
    if not caches:
        await metered.complete(call)
        return None
    sent = exchange.incoming
    asked = [sent.path, sent.query, sent.body, *map(sent.headers.get, _DECISIVE_HEADERS)]
    request = call.request | {"sent": hashlib.sha256(repr(asked).encode()).hexdigest()}
    model = caches[0](_WithRawReply(metered, exchange))
    completion = await model.complete(call._replace(request=request, meter=metered))
    assert completion.raw is not None
    status, kind, body = completion.raw
    return Outgoing(status, {"content-type": kind}, body.encode(errors="surrogateescape"))


@dataclass
class _WithRawReply:
    inner: Model
    exchange: _Exchange

    async def complete(self, call: ModelCall) -> Completion:
        try:
            completion = await self.inner.complete(call)
        except BlockedError:  # The application needs the provider's own words for that too.
            completion = Completion([Choice(Message(None), "content_filter")])
        assert self.exchange.outgoing is not None
        status, headers, body = self.exchange.outgoing
        kind = headers.get("content-type", "application/json")
        completion.raw = status, kind, body.decode(errors="surrogateescape")
        return completion
