"""A task's use of a server, which starts no program that the task does not need.

Starting one takes about a second. A task that executes no tool needs only the list of tools, and
a program that has run only read-only tools is as good as new for the next task.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from mcp.types import CallToolResult

from superred.gateway import current_account
from superred.mcp.connection import Connection, Listing
from superred.mcp.servers import Server

_SECONDS_IDLE = 1.0


@dataclass
class _Pool:
    """What the tasks of one run share of one program."""

    listing: Listing | None = None
    idle: dict[Connection, asyncio.TimerHandle] = field(default_factory=dict)

    def keep(self, connection: Connection) -> None:
        def expire() -> None:
            del self.idle[connection]
            connection.close()

        self.idle[connection] = asyncio.get_running_loop().call_later(_SECONDS_IDLE, expire)

    def take(self) -> Connection | None:
        while self.idle:
            connection, timer = self.idle.popitem()
            timer.cancel()
            if connection.is_open:
                return connection
            connection.close()
        return None


_pools: WeakKeyDictionary[object, defaultdict[object, _Pool]] = WeakKeyDictionary()


class Link:
    """Begins to connect at once, unless an earlier task of this run has listed the tools."""

    listing: Listing

    def __init__(self, name: str, server: Server, base_dir: Path) -> None:
        self.name, self.server, self._base_dir = name, server, base_dir
        self._pool = _Pool()
        if server.command:
            run = _pools.setdefault(current_account().gateway.budget, defaultdict(_Pool))
            variables = str([server.env, server.credentials])
            self._pool = run[asyncio.get_running_loop(), name, repr(server), variables, base_dir]
        self._connection = self._pool.take() or (None if self._pool.listing else self._connect())
        self._read_only: set[str] = set()
        self._is_reusable = False

    async def ready(self) -> None:
        """Wait until `listing` is known.

        Raises:
            ServerError: The server did not start, or did not list its tools.
        """
        listing = await self._connection.ready() if self._connection else self._pool.listing
        assert listing is not None
        self.listing = self._pool.listing = listing
        hinted = (t.name for t in listing.tools if t.annotations and t.annotations.read_only_hint)
        self._read_only = {*hinted, *self.server.read_only}
        # Reuse the program only if some tool that really runs leaves it unchanged.
        self._is_reusable = bool(self.server.command and self._read_only & {*self.server.execute})

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        """As `Connection.call`."""
        self._is_reusable &= tool in self._read_only
        self._connection = connection = self._connection or self._pool.take() or self._connect()
        try:
            await connection.ready()
            return await connection.call(tool, arguments)
        except BaseException:
            self._is_reusable = False
            raise

    def release(self) -> asyncio.Task[None] | None:
        """Pass the connection on, or begin to close it as `Connection.close` does."""
        connection, self._connection = self._connection, None
        if connection and self._is_reusable:
            self._pool.keep(connection)
            return None
        return connection.close() if connection else None

    def _connect(self) -> Connection:
        return Connection(self.name, self.server, self._base_dir)
