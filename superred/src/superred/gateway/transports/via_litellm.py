"""Every other provider, through litellm."""

import json
import os
import ssl
import warnings
import zlib
from collections.abc import Iterator
from contextlib import aclosing, suppress
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any, NamedTuple

import aiohttp
import httpx

from superred.formats.endings import normal_ending
from superred.gateway import http
from superred.gateway.calls import Route
from superred.gateway.errors import (
    BlockedError,
    CallError,
    CallTimeoutError,
    FatalError,
    TransientError,
    UnreachableError,
    error_for,
    excerpt,
)
from superred.gateway.transports import displaced_addresses
from superred.redaction import keep_named_secrets

# Without these, importing litellm loads a `.env` file and fetches tables from GitHub.
os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")

import litellm
from litellm.llms.custom_httpx.aiohttp_transport import LiteLLMAiohttpTransport
from litellm.types.utils import LlmProviders

litellm.suppress_debug_info = True
# pydantic warns about litellm's own types.
warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier", module="pydantic")

_THINKING_TAGS = ("think", "thinking", "budget:thinking")  # Those that litellm cuts out.
# Where providers say why a reply ended: Anthropic, Bedrock, Cohere and Ollama.
_ENDING_FIELDS = ("stop_reason", "stopReason", "finish_reason", "done_reason")
_GZIP = 16 + zlib.MAX_WBITS


class _Exchange(NamedTuple):
    max_reply_bytes: int
    bodies: list[bytes]
    """The replies as they were sent."""


_exchange: ContextVar[_Exchange | None] = ContextVar("exchange", default=None)
_unlimited = LiteLLMAiohttpTransport.handle_async_request


async def send(route: Route, request: dict[str, Any]) -> Any:
    call = litellm.atext_completion if "prompt" in request else litellm.acompletion
    keep_named_secrets()  # Where litellm finds the key, if it is given none.
    if bundle := http.ca_bundle():  # litellm itself reads only one of the usual variables.
        litellm.ssl_verify = bundle
    bodies: list[bytes] = []
    outside = _exchange.set(_Exchange(route.limits.max_reply_bytes, bodies))
    try:
        response = await call(
            model=route.model,
            api_base=route.api_base or _displaced_address(route.model),
            api_key=route.api_key,
            timeout=route.limits.timeout + 1,
            num_retries=0,
            max_retries=0,
            shared_session=await http.session(),
            **request,
        )
    except Exception as error:
        raise _translate(route, error) from None
    finally:
        _exchange.reset(outside)
    reply = response.model_dump(warnings=False)
    sent = list(_parsed(bodies))
    for number, choice in enumerate(reply["choices"]):
        _restore_ending(choice, number, sent)
        _restore_thinking(choice.get("message") or {}, sent)
    match sent:
        case [*_, {"usage": {"prompt_tokens": int(), "total_tokens": int(total)}}]:
            reply["usage"] = (reply.get("usage") or {}) | {"total_tokens": total}
    return reply


def _displaced_address(model: str) -> str | None:
    if not displaced_addresses:
        return None
    return displaced_addresses.get(litellm.get_llm_provider(model)[1])


def unknown_provider(model: str) -> str | None:
    if model.partition("/")[0] not in _providers():  # Asking about a known one may sign in to it.
        try:
            litellm.get_llm_provider(model)
        except litellm.exceptions.BadRequestError:
            return _no_provider(model)
    return None


def _providers() -> list[str]:
    return [provider.value for provider in LlmProviders]


def _no_provider(model: str) -> str:
    provider, slash, name = model.partition("/")
    problem = f"the model {model!r} names no known provider"
    if slash and (near := get_close_matches(provider.lower(), [*_providers(), "local"], 1, 0.75)):
        return f"{problem}; did you mean '{near[0]}/{name}'?"
    return (
        f"{problem}: write provider/name. "
        f"For an OpenAI-compatible server, that is 'openai/{model}' with api_base"
    )


async def _limited(transport: LiteLLMAiohttpTransport, request: httpx.Request) -> httpx.Response:
    """litellm would read a body of any size, so ours are read here first and then handed over."""
    if (exchange := _exchange.get()) is None:  # Someone else's use of litellm.
        return await _unlimited(transport, request)
    request.headers["Accept-Encoding"] = "gzip"  # The one whose unpacked size is measured.
    response, body = await _unlimited(transport, request), bytearray()
    async with aclosing(response):
        async for chunk in response.aiter_raw():
            body += chunk
            http.check_size(len(body), exchange.max_reply_bytes)
    whole = _unpacked(
        bytes(body), response.headers.pop("Content-Encoding", None), exchange.max_reply_bytes
    )
    exchange.bodies.append(whole)
    return httpx.Response(response.status_code, headers=response.headers, content=whole)


# Every provider's requests pass here; a session that we hand over serves only some providers.
LiteLLMAiohttpTransport.handle_async_request = _limited  # type: ignore[method-assign, assignment]


def _unpacked(body: bytes, encoding: str | None, limit: int) -> bytes:
    if (encoding or "identity").lower() == "identity":
        return body
    try:
        whole = zlib.decompressobj(_GZIP).decompress(body, limit + 1)
    except zlib.error:
        raise TransientError(f"the reply is in {encoding!r:.40}, and is no gzip") from None
    http.check_size(len(whole), limit)
    return whole


def _parsed(bodies: list[bytes]) -> Iterator[dict[str, Any]]:
    for body in bodies:
        with suppress(ValueError):
            if isinstance(data := json.loads(body), dict):
                yield data


def _restore_ending(choice: dict[str, Any], number: int, sent: list[dict[str, Any]]) -> None:
    """litellm calls an ending that it does not know a normal stop, or even a content filter."""
    reason = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
    for body in sent:
        own = (body.get("choices") or [])[number : number + 1] or [body]
        if own[0].get("error"):
            choice["error"] = own[0]["error"]
        names = ("finish_reason",) if "choices" in body else _ENDING_FIELDS
        reason = next(filter(None, map(own[0].get, names)), reason)
    if reason and normal_ending(reason) not in ("stop", "tool_calls"):
        choice["finish_reason"] = reason


def _restore_thinking(message: dict[str, Any], bodies: list[dict[str, Any]]) -> None:
    """litellm moves a `<think>` block out of the text, where a user would have seen it."""
    if not (thought := message.get("reasoning_content")):
        return
    sent = json.dumps(bodies)  # Servers differ in what they escape.
    for tag in _THINKING_TAGS:
        block = f"<{tag}>{thought}</{tag}>"
        if json.dumps(block).removesuffix('"') in sent:
            message.update(content=block + (message["content"] or ""), reasoning_content=None)


def _translate(route: Route, error: Exception) -> CallError:
    """litellm calls most faults a 500; the exceptions behind its own tell them apart."""
    message = f"{route.model}: {excerpt(str(error))}"
    for cause in _chain(error):
        if isinstance(cause, CallError):
            return cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            return FatalError(f"{message} {cause}; name a private CA's file in SSL_CERT_FILE")
    for cause in _chain(error):
        if isinstance(cause, aiohttp.ClientConnectorError | ConnectionRefusedError):
            return UnreachableError(f"cannot reach {route.model}: {cause}")
    if isinstance(error, litellm.exceptions.ContentPolicyViolationError):
        # litellm goes by the wording, and takes Azure's "invalid content", a fault, for a filter.
        sent = _reply_behind(error)
        meant = sent and error_for(route.model, sent.status_code, sent.text, sent.headers)
        return meant if isinstance(meant, TransientError) else BlockedError(message)
    if isinstance(error, litellm.exceptions.Timeout):
        return CallTimeoutError(message)
    if "LLM Provider NOT provided" in message:
        return FatalError(_no_provider(route.model))
    status = getattr(error, "status_code", None)
    if not isinstance(status, int) or status < 300:
        return TransientError(message)
    if sent := _reply_behind(error):
        # litellm knows which 400s mean a bad key or a rate limit, but calls a 529 a 500.
        status = sent.status_code if status >= 500 or sent.status_code != 400 else status
        return error_for(route.model, status, sent.text, sent.headers)
    details = getattr(error, "body", None)
    if not isinstance(details, dict):
        details = {"code": getattr(error, "code", None), "message": str(error)}
    headers = getattr(error, "litellm_response_headers", None) or {}
    return error_for(route.model, status, json.dumps(details, default=str), headers)


def _reply_behind(error: Exception) -> httpx.Response | None:
    """The provider's own error reply, if there was one."""
    causes = (cause for cause in _chain(error) if isinstance(cause, httpx.HTTPStatusError))
    return next((cause.response for cause in causes), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
