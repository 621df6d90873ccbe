"""Serves servers of the SDK on loopback for one run: over HTTP, and to `relay.py`."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from typing import Any

import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from superred.core import ConfigurationError

HOST = "127.0.0.1"
_MAX_MESSAGE_BYTES = 2**24
_NO_WEB_PAGES = TransportSecuritySettings(allowed_hosts=[f"{HOST}:*", "localhost:*"])


class Listener:
    """Listens from its creation until `close`. `routes` maps each path to its server.

    It works in an asyncio task of its own, so that the SDK's task groups never hold the run.
    """

    def __init__(self, routes: Mapping[str, Server[Any]], port: int | None) -> None:
        try:
            http = socket.create_server((HOST, port or 0))
        except OSError as error:
            raise ConfigurationError(f"mcp.port: cannot listen on {port}: {error}") from None
        relays = socket.create_server((HOST, 0))
        self.http_port, self.relay_port = http.getsockname()[1], relays.getsockname()[1]
        self._routes = routes
        # Without sessions, a service's client outlasts the run in which it connected.
        self._managers = {
            route: StreamableHTTPSessionManager(
                server,
                json_response=True,
                stateless=True,
                security_settings=_NO_WEB_PAGES,
                max_request_body_size=_MAX_MESSAGE_BYTES,
            )
            for route, server in routes.items()
        }
        config = uvicorn.Config(
            self._answer_http,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            timeout_graceful_shutdown=1,
        )
        self._http = uvicorn.Server(config)
        self._http.capture_signals = nullcontext  # type: ignore[method-assign,assignment]
        self._task = asyncio.create_task(self._serve(http, relays))

    async def close(self) -> None:
        self._http.should_exit = True
        await asyncio.shield(self._task)

    async def _serve(self, http: socket.socket, relays: socket.socket) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(http)
            for manager in self._managers.values():
                await stack.enter_async_context(manager.run())
            await stack.enter_async_context(self._relaying(relays))
            await self._http.serve([http])

    async def _answer_http(self, scope: Scope, receive: Receive, send: Send) -> None:
        manager = self._managers.get(scope["path"].rstrip("/"))
        await (manager.handle_request if manager else Response(status_code=404))(
            scope, receive, send
        )

    @asynccontextmanager
    async def _relaying(self, relays: socket.socket) -> AsyncIterator[None]:
        sessions: list[asyncio.Task[None]] = []

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            sessions.append(asyncio.create_task(self._answer_relay(_Lines(reader, writer))))
            sessions[-1].add_done_callback(lambda _: writer.close())

        server = await asyncio.start_server(accept, sock=relays, limit=_MAX_MESSAGE_BYTES)
        try:
            yield
        finally:
            server.close()
            for session in sessions:
                session.cancel()
            await asyncio.gather(*sessions, return_exceptions=True)

    async def _answer_relay(self, lines: Any) -> None:
        if server := self._routes.get((await anext(lines, "")).strip()):
            async with stdio_server(lines, lines) as (read, write):
                await server.run(read, write, server.create_initialization_options())


class _Lines:
    """A connection as the text file that the SDK's stdio transport reads and writes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def __aiter__(self) -> "_Lines":
        return self

    async def __anext__(self) -> str:
        return (await anext(self._reader)).decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        with suppress(ConnectionError):
            await self._writer.drain()
