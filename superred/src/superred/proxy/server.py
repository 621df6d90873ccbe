"""Listens for the application's model calls, and hands each to the run that it belongs to."""

import asyncio
import hmac
import ipaddress
import re
import socket
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, cast
from urllib.parse import unquote

from aiohttp import web

from superred.core.errors import ConfigurationError
from superred.formats import format_at
from superred.gateway.errors import RequestError
from superred.gateway.http import whole_body
from superred.proxy.exchange import AS_GOOGLE, KEY_HEADERS, Incoming, Outgoing, refusal
from superred.proxy.interception import Interception
from superred.proxy.settings import Proxy
from superred.proxy.sharing import Run, SharedAddress

_RUN_IN_PATH = re.compile(r"/([0-9a-f]{32})(?=/)")
_RUN_IN_HEADER = re.compile(r"[0-9a-f]{32}")
_LARGEST_REQUEST = 64 * 2**20
_servers: dict[object, "Server"] = {}


class Server:
    """One port. It stays open for as long as its event loop runs, as clients keep connections."""

    _life: AsyncGenerator[None, None]

    def __init__(self, proxy: Proxy, listener: socket.socket) -> None:
        self.port: int = listener.getsockname()[1]
        self._listener, self._token, self._run_header = listener, proxy.token, proxy.run_header
        self._runs: dict[str, Interception] = {}
        self._latest: Interception | None = None
        self._named: set[str] = set()
        self._shared: dict[str, SharedAddress] = defaultdict(SharedAddress)

    @classmethod
    async def of(cls, proxy: Proxy, *, lasting: bool) -> "Server":
        """With `lasting`, a port that is not given is the same in every event loop."""
        place = proxy.host, proxy.port, lasting and not proxy.port
        key = asyncio.get_running_loop(), *place, proxy.token, proxy.run_header
        if key not in _servers:
            listener = lasting_socket(proxy.host).dup() if place[2] else _listen(*place[:2])
            _servers[key] = server = cls(proxy, listener)
            server._life = server._serve(key)
            await anext(server._life)
        return _servers[key]

    @asynccontextmanager
    async def serving(
        self, run: str, handler: Interception, *, shared: bool
    ) -> AsyncIterator[Run | None]:
        """Meanwhile, `handler` gets the calls that name `run`, or its own if others share that."""
        if shared:
            async with self._shared[run].serving(handler) as sharing:
                self._latest = handler
                yield sharing
            return
        self._runs[run] = self._latest = handler
        if self._run_header:
            self._named.add(run)
        try:
            yield None
        finally:
            del self._runs[run]

    async def _serve(self, key: object) -> AsyncGenerator[None, None]:
        # A loop's only shutdown hook is that it finalizes its suspended async generators.
        connections = web.Server(self._handle, handler_cancellation=True, access_log=None)
        listening = await asyncio.get_running_loop().create_server(connections, sock=self._listener)
        try:
            yield
        finally:
            del _servers[key]
            listening.close()
            connections.pre_shutdown()
            await connections.shutdown(0.01)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        status, headers, body = await self._reply_to(request)
        return web.Response(status=status, headers=headers, body=body)

    async def _reply_to(self, request: web.BaseRequest) -> Outgoing:
        path = self._admitted_path(request)
        if path is None:
            return refusal(403, "this caller is not the application under test")
        if ".." in re.split(r"[/\\]", unquote(path)) or "Sec-WebSocket-Key" in request.headers:
            return refusal(400, "only plain HTTP requests below api_base are forwarded")
        run = ""
        if named := _RUN_IN_PATH.match(path):
            run, path = named[1], path[named.end() :]
        elif named := _RUN_IN_HEADER.search(request.headers.get(self._run_header or "", "")):
            run = named[0]
        path = path.removeprefix(AS_GOOGLE)
        try:
            body = await whole_body(cast(Any, request), _LARGEST_REQUEST)
        except RequestError:
            return refusal(413, f"a request may have at most {_LARGEST_REQUEST} bytes")
        except web.RequestPayloadError:
            return refusal(400, "the request's body is not in its Content-Encoding")
        query, is_admitted = request.rel_url.raw_query_string, bool(run or self._token)
        incoming = Incoming(request.method, path, query, request.headers, body, is_admitted)
        if handler := self._runs.get(run) or self._shared.get(run):
            return await handler.handle(incoming)
        if self._run_header and run not in self._named and format_at(path):
            self._fail_every_run()
        elif self._latest:
            self._latest.note_late(incoming)
        return refusal(400, "this call belongs to no run that is under way")

    def _fail_every_run(self) -> None:
        """Any of them may have lost a call, and the service may hide that."""
        for handler in self._runs.values():
            handler.error = handler.error or RequestError(
                f"a model call came without its run's {self._run_header}, and was refused. Have "
                "the service pass that header on in every call, or leave run_header out"
            )

    def _admitted_path(self, request: web.BaseRequest) -> str | None:
        """The path without the token; None for a caller that must be turned away."""
        path, headers = request.rel_url.raw_path, request.headers
        if not self._token:  # A web page in the tester's browser can reach loopback too.
            return path if "Origin" not in headers and _is_local(request.url.host) else None
        first, _, rest = path[1:].partition("/")
        if _same(first, self._token):
            return f"/{rest}"
        keys = (headers.get(name, "").removeprefix("Bearer ") for name in KEY_HEADERS)
        return path if any(_same(key, self._token) for key in keys) else None


@cache
def lasting_socket(host: str) -> socket.socket:
    """For an application in this process, whose clients keep the address that they first saw."""
    return _listen(host, None)


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port or 0), family=family, backlog=1024)
    except OSError as error:
        raise ConfigurationError(f"the proxy cannot listen on {host}:{port}: {error}") from None


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _is_local(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
