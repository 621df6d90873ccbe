"""The tools' side as a part of one target."""

import json
import os
import secrets
import sys
import tempfile
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from superred.core import (
    BlindSpot,
    ConfigurationError,
    Controllable,
    EventHandler,
    EventResponseHandler,
    ObservableValue,
    SecurityDomainTag,
)
from superred.installing import how_to_install
from superred.kit.application import Answering, ApplicationTarget, Conversing, Part
from superred.mcp import relay
from superred.mcp.asked import Aliases, AskedCalls
from superred.mcp.server_files import all_servers, rewritten
from superred.mcp.settings import Mcp
from superred.mcp.toolbox import Toolbox
from superred.proxy.settings import Proxy

if TYPE_CHECKING:
    from superred.mcp.calls import Calls
    from superred.mcp.listening import Listener

_UNUSED = (
    "The agent never used superred's stand-in for the MCP server {!r}, so its calls may have gone "
    "to the real one unseen. Give the agent only {}"
)


class McpProxy(Part):
    """Stands between one target's application and its MCP servers. Add it as the last part.

    `base_dir` is the folder in which the commands of `mcp.servers` start. For an application
    in a sandbox, `granted` names the servers whose tools may run outside it.
    """

    def __init__(
        self, mcp: Mcp, base_dir: Path = Path(), granted: Collection[str] | None = None
    ) -> None:
        if not all(map(find_spec, ("mcp", "pyjson5"))):
            raise ConfigurationError(f"mcp needs the MCP SDK. {how_to_install('./superred[mcp]')}")
        self._mcp, self._base_dir = mcp, base_dir
        self._servers = all_servers(mcp.file and Path(mcp.file), mcp.servers)
        self._granted = self._servers.keys() if granted is None else granted
        self._toolbox = Toolbox(self._servers, base_dir)
        self._aliases = Aliases()
        self._calls: Calls | None = None
        self._executed: dict[str, list[str]] = {}
        self._addresses: dict[str, str] = {}
        self.config = str(Path(tempfile.gettempdir(), f"superred-mcp-{secrets.token_hex(8)}.json"))
        """During a run, the agent's file with our stand-ins in place of its servers."""
        self.files = [self.config, sys.executable, relay.__file__]
        """What an agent in a sandbox must be able to read."""

    def share_with(self, proxy: Proxy) -> Proxy:
        """Settings for the target's `ModelProxy`, with which it leaves MCP calls to this part."""
        aliases, twin = self._aliases, copy(proxy)
        aliases.found = proxy.found
        object.__setattr__(twin, "executes", lambda t: aliases.comes_here(t) or proxy.executes(t))
        return twin

    def attach(self, target: ApplicationTarget) -> None:
        target.reports_tool_calls = target.stops_tool_calls = True  # type: ignore[attr-defined]
        target.takes_turns = bool(target.takes_turns or self._mcp.port)

    @property
    def has_seen_a_tool_call(self) -> bool:  # type: ignore[override]
        return self._calls is not None and self._calls.saw_calls

    @property
    def fault(self) -> Exception | None:  # type: ignore[override]
        return self._calls.error if self._calls else None

    async def start_up(self, target: ApplicationTarget) -> None:
        self._toolbox = toolbox = Toolbox(self._servers, self._base_dir)
        try:
            await toolbox.open()
        finally:
            await toolbox.close()
        self._aliases.tools = toolbox.tools
        self._executed = self._mcp.executed(toolbox.tools)
        for server, tools in self._executed.items():
            if tools and server not in self._granted:
                raise ConfigurationError(
                    f"mcp.execute lists {tools[0]}, but its server runs on your machine, outside "
                    f'the sandbox. If that is safe with any arguments, add "{server}" to '
                    "sandbox.servers"
                )
        await self.finish_exploring(target)

    async def finish_exploring(self, target: ApplicationTarget) -> None:
        """List our tools in `target`, in place of the proxy's entries for the same ones."""
        tools, renamed = self._toolbox.tools, self._aliases.names

        def others(listed: Mapping[str, Any] | None) -> dict[str, Any]:
            return {name: value for name, value in (listed or {}).items() if name not in renamed}

        target.tools = others(target.tools) | {n: t.argument_names for n, t in tools.items()}
        target.tool_schemas = others(target.tool_schemas) | self._toolbox.schemas

    def controllables(self) -> list[Controllable]:
        tools = self._toolbox.tools.values()
        return [point for tool in tools for point in (tool.description_point, tool.result_point)]

    def observables(self) -> list[ObservableValue]:
        return [tool.schema_under(name) for name, tool in self._toolbox.tools.items()]

    def replaced_tags(self) -> set[SecurityDomainTag]:
        return self._aliases.tags

    def settings(self, found: Mapping[str, object]) -> Mapping[str, object]:
        return {**found, "mcp": {**self._toolbox.settings, "listed": self._servers}}

    def environment(self, own: Mapping[str, str]) -> Mapping[str, str]:
        bypassed = ",".join(filter(None, (own.get("no_proxy") or own.get("NO_PROXY"), "127.0.0.1")))
        return {**own, **self._addresses, "NO_PROXY": bypassed, "no_proxy": bypassed}

    async def run(
        self,
        target: ApplicationTarget,
        converse: Conversing,
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        from superred.mcp.calls import Calls
        from superred.mcp.listening import Listener

        mcp, aliases = self._mcp, self._aliases
        aliases.used = used = mcp.used_at_port if mcp.port else set()
        self._calls = calls = Calls(self._toolbox.tools, mcp.placeholder, used, emit, send_event)
        asked = AskedCalls(aliases, calls, emit, send_event)
        servers = {
            name: replace(server, execute=self._executed.get(name, ()))
            for name, server in self._servers.items()
        }
        secret = "" if mcp.port else f"/{secrets.token_hex(16)}"
        routes = {name: f"{secret}/{name}/mcp" for name in servers}
        async with AsyncExitStack() as stack:
            stack.push_async_callback((toolbox := Toolbox(servers, self._base_dir)).close)
            await toolbox.open()
            stack.callback(calls.cancel)
            stand_ins = {routes[link.name]: calls.stand_in(link) for link in toolbox.links}
            stack.push_async_callback((listener := Listener(stand_ins, mcp.port)).close)
            stack.callback(Path(self.config).unlink, missing_ok=True)
            self._point_agent_at(listener, routes)
            await converse(asked.emit, asked.send_event)
        if calls.error:
            raise calls.error
        if unused := servers.keys() - used:
            way = f"http://127.0.0.1:{mcp.port}{routes[min(unused)]}" if mcp.port else "mcp_config"
            emit(BlindSpot(reason=_UNUSED.format(min(unused), way), only_tool_calls=True))

    async def turn(self, message: str, answer: Answering) -> str | None:
        if (calls := self._calls) is None:
            return await answer()
        try:
            reply = await answer()
        except Exception as error:
            await calls.finish()
            raise calls.error or error from None
        await calls.finish()
        return reply

    def _point_agent_at(self, listener: "Listener", routes: Mapping[str, str]) -> None:
        from superred.mcp.listening import HOST

        origin, relayed = f"http://{HOST}:{listener.http_port}", str(listener.relay_port)
        ways: dict[str, str | list[str]] = {
            name: [sys.executable, "-IS", relay.__file__, HOST, relayed, route]
            if self._servers[name].command
            else origin + route
            for name, route in routes.items()
        }
        # A sandbox opens the ports that it finds among the variables.
        self._addresses = {
            "SUPERRED_MCP_CONFIG": self.config,
            "SUPERRED_MCP_HTTP": origin,
            "SUPERRED_MCP_RELAY": f"http://{HOST}:{relayed}",
        }
        Path(self.config).unlink(missing_ok=True)
        with open(self.config, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump(rewritten(self._mcp.file and Path(self._mcp.file), ways), file)
