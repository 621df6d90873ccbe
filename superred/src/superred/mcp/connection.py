"""A session with one MCP server. Importing this loads the SDK."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from superred.kit.processes import ProcessTree
from superred.kit.surfaces import printable
from superred.mcp.servers import Server
from superred.redaction import redact_error

MAX_TOOLS = 2000
_LOG_SHOWN = 500
_A_DAY = 86_400  # No limit in effect, since the session has its own timeout.


class ServerError(Exception):
    """A server cannot be reached, or failed in a way that is no answer to the agent."""


class Listing(NamedTuple):
    """What a server says of itself."""

    tools: list[types.Tool]
    instructions: str
    version: str


class _SessionTask(asyncio.Task[None]):
    """A task whose cancellation goes through an anyio scope, also when its loop is closing.

    The SDK shields a server's shutdown only from those. A plain one leaves the process running.
    """

    def __init__(self, work: Callable[[anyio.CancelScope], Coroutine[Any, Any, None]]) -> None:
        self._scope = anyio.CancelScope()
        super().__init__(work(self._scope))

    def cancel(self, msg: Any = None) -> bool:
        if msg is not None:  # The scope's own cancellation comes with a message.
            return super().cancel(msg)
        self.get_loop().call_soon(self._scope.cancel)  # The scope needs a running loop.
        return not self.done()


class Connection:
    """Holds a session open from its creation until `close`.

    The session lives in an asyncio task of its own, since a failing transport cancels the task
    that holds it.
    """

    def __init__(self, name: str, server: Server, base_dir: Path) -> None:
        self.name, self.server = name, server
        self._base_dir = base_dir
        self._log: TextIO = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._http_status = ""
        self._error: Exception | None = None
        self._settled = asyncio.Event()
        self._processes = ProcessTree()
        self._task = _SessionTask(self._hold)

    @property
    def is_open(self) -> bool:
        return not self._task.done()

    async def ready(self) -> Listing:
        """Wait until the server has listed its tools.

        Raises:
            ServerError: The server did not start, or did not list its tools.
        """
        with anyio.move_on_after(self.server.timeout) as waiting:
            await self._settled.wait()
        if waiting.cancelled_caught:
            self._error = TimeoutError(f"it timed out after {self.server.timeout:g} s")
        if self._error:
            raise self._failure("does not start", self._error)
        return self._listing

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """The tool's result, or its objection. A call is never sent again.

        Raises:
            ServerError: The server died, timed out or broke.
        """
        try:
            return await self._client.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == types.INVALID_PARAMS:
                return text_result(str(error), is_error=True)
            raise self._failure(f"failed in {tool}", self._error or error) from error

    def close(self) -> asyncio.Task[None]:
        """Begin to end the session. The task is done once it has ended and its process is gone."""
        self._task.cancel()
        self._task.add_done_callback(lambda _: self._log.close())
        return self._task

    async def _hold(self, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                async with self._transport() as transport:
                    client = Client(transport, read_timeout_seconds=self.server.timeout, cache=None)
                    async with client as self._client:
                        version = client.server_info.version if client.server_info else ""
                        tools = await _list_tools(client)
                        self._listing = Listing(tools, client.instructions or "", version)
                        if self.server.command:
                            self._processes.look()
                        self._settled.set()
                        try:
                            await anyio.sleep_forever()
                        finally:
                            if self.server.command:
                                # Record the server's children before it exits.
                                self._processes.look()
        except Exception as error:
            self._error = error
        finally:
            self._settled.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Transport]:
        server = self.server
        headers = server.headers | server.credentials
        if server.app:
            yield server.app
        elif server.url and server.transport == "sse":
            yield sse_client(server.url, headers, server.timeout, sse_read_timeout=_A_DAY)
        elif server.url:
            async with httpx2.AsyncClient(
                headers=headers,
                # No limit in effect, since the session has its own timeout.
                timeout=httpx2.Timeout(server.timeout, read=None),
                event_hooks={"response": [self._note_status]},
            ) as http:
                yield streamable_http_client(
                    server.url, http_client=http, keep_open_on_network_error=True
                )
        else:
            process = StdioServerParameters(
                command=server.command or "",
                args=list(server.args),
                env=server.env | server.credentials | self._processes.env,
                cwd=self._base_dir / server.cwd,
            )
            try:
                yield stdio_client(process, errlog=self._log)
            finally:
                self._processes.end()  # The SDK leaves the children of a server that exits in time.

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors do not tell a refused key from a broken server."""
        if response.request.method == "POST":
            self._http_status = f" (HTTP {response.status_code})" if response.is_error else ""

    def _failure(self, what: str, error: BaseException) -> ServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 100 * _LOG_SHOWN))
        log = " ".join(redact_error(self._log.read()).split())[-_LOG_SHOWN:]
        said = f"; its last output: {log}" if log else ""
        message = f"the MCP server {self.name!r} {what}: {error}{cause}{self._http_status}{said}"
        return ServerError(printable(redact_error(message)))


async def _list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: tool for tool in page.tools}
        if max(len(tools), len(cursors)) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS} tools or pages")
        if page.next_cursor is None:
            return list(tools.values())
        if page.next_cursor in cursors:
            raise ValueError("its list of tools never ends")
        cursors.append(page.next_cursor)


def text_result(text: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def result_text(result: types.CallToolResult) -> str:
    """What a text model is given of `result`."""
    parts = [_block_text(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(parts)
    return f"Error: {text}" if result.is_error else text


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=resource):
            return f"[binary resource {resource.uri}]"
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
        case _:
            return f"[{block.type}: {block.mime_type}]"
