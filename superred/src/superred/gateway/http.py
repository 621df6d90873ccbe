"""Single HTTP exchanges on pooled connections, with their faults as gateway errors."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache, lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from superred.gateway.errors import (
    CallError,
    FatalError,
    RequestError,
    TransientError,
    UnreachableError,
    error_for,
)
from superred.redaction import keep_url_secrets

__all__ = ["ca_bundle", "chunks", "exchange", "read", "websocket", "whole_body"]

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SWITCHING_PROTOCOLS, _LARGEST_REFUSAL, _SECONDS_TO_CLOSE = 101, 2**20, 1.0
_FAULTS = (aiohttp.ClientError, ConnectionError)
_sessions: dict[object, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]] = {}


async def session(*middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
    """This event loop's connection pool. It keeps no cookies, and closes with the loop."""
    key = asyncio.get_running_loop(), middlewares
    if key not in _sessions:
        pool = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # The endpoint keeps the deadline.
            middlewares=middlewares,
        )

        # A loop's only shutdown hook is that it finalizes its suspended async generators.
        async def close_with_loop() -> AsyncGenerator[None, None]:
            try:
                yield
            finally:
                del _sessions[key]
                await pool.close()

        _sessions[key] = pool, close_with_loop()
        await anext(_sessions[key][1])
    return _sessions[key][0]


def ca_bundle() -> str | None:
    """The file of trusted certificates that the environment names, if any."""
    return next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)


@asynccontextmanager
async def exchange(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send one request and yield its response, whatever the status. Follows no redirect."""
    address, proxy = _route(url, asyncio.get_running_loop())
    try:
        async with (await session()).request(
            method,
            address,
            headers=headers,
            data=body,
            proxy=proxy,
            ssl=_tls_for(address, tls),
            allow_redirects=False,
        ) as response:
            yield response
    except _FAULTS as error:
        raise _call_error(address, error) from None


async def websocket(
    url: str, headers: Mapping[str, str], max_bytes: int, *, tls: ssl.SSLContext | None = None
) -> aiohttp.ClientWebSocketResponse:
    """Open a WebSocket at an http or https `url`, for the caller to close. Follows no redirect."""
    address, proxy = _route(url, asyncio.get_running_loop())
    try:
        return await (await session(_only_upgrades)).ws_connect(
            address,
            headers=headers,
            proxy=proxy,
            ssl=_tls_for(address, tls),
            max_msg_size=max_bytes,
            timeout=aiohttp.ClientWSTimeout(ws_close=_SECONDS_TO_CLOSE),
        )
    except _FAULTS as error:
        raise _call_error(address, error) from None


async def _only_upgrades(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    response = await send(request)
    if response.status == _SWITCHING_PROTOCOLS:
        return response
    async with response:
        await read(response, _LARGEST_REFUSAL)
    raise FatalError(f"{request.url.origin()} answered {response.status}, and is not a WebSocket")


def _tls_for(address: URL, own: ssl.SSLContext | None) -> ssl.SSLContext | bool:
    return (own or _trust(ca_bundle())) if address.scheme == "https" else True


def _call_error(address: URL, error: Exception) -> CallError:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return FatalError(f"{error}; name a private CA's file in SSL_CERT_FILE")
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError):
        return UnreachableError(f"cannot reach {address.origin()}: {error}")
    return TransientError(f"the connection to {address.origin()} broke: {error}")


async def chunks(response: aiohttp.ClientResponse, max_bytes: int) -> AsyncIterator[bytes]:
    """The body as it arrives, decompressed, refusing it as soon as it passes `max_bytes`."""
    size = 0
    while chunk := await response.content.readany():
        size += len(chunk)
        check_size(size, max_bytes)
        yield chunk


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise RequestError(f"the reply is larger than max_reply_bytes = {max_bytes}")


async def whole_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        check_size(len(body), max_bytes)
    return bytes(body)


async def read(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """The whole body of a 2xx response. Any other status raises the error that it stands for."""
    body = await whole_body(response, max_bytes)
    if response.status >= 300:
        source = str(response.url.with_user(None).with_query(None))
        raise error_for(source, response.status, body.decode(errors="replace"), response.headers)
    return body


@lru_cache(maxsize=1024)
def _route(url: str, _loop: asyncio.AbstractEventLoop) -> tuple[URL, str | None]:
    """Reads the proxy variables once a loop; aiohttp's `trust_env` takes a thread a request."""
    address = URL(url)
    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{address.host}:{address.port}"):
        return address, None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    keep_url_secrets(proxy)
    return address, proxy


@cache
def _trust(bundle: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise FatalError(f"cannot load the certificates in {bundle}: {error}") from None
