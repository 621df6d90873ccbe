"""The tools of several servers under one set of names, and their boundaries."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from superred.core import (
    ConfigurationError,
    Controllable,
    Observable,
    ObservableValue,
    SecurityDomainTag,
)
from superred.kit.agent import ToolResult
from superred.kit.surfaces import unknown
from superred.mcp.servers import Server

if TYPE_CHECKING:
    from superred.mcp.links import Link

SERVERS_TAG = SecurityDomainTag("servers")

# Providers take fewer names for a function than MCP does for a tool.
_LONGEST_NAME = 64
_UNFIT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def server_tag(server: str) -> SecurityDomainTag:
    """The boundary of whoever runs a server: its instructions, descriptions and results."""
    return SecurityDomainTag(f"server:{server}", SERVERS_TAG)


def tool_tag(server: str, tool: str) -> SecurityDomainTag:
    """The boundary of whoever writes what one tool returns."""
    return SecurityDomainTag(f"tool:{server}.{tool}", server_tag(server))


@dataclass(frozen=True)
class ServerTool:
    """One tool of one server."""

    link: "Link"
    name: str
    """What its server calls it."""
    description: str
    schema: dict[str, Any]

    @property
    def path(self) -> str:
        return f"{self.link.name}.{self.name}"

    @property
    def offered(self) -> bool:
        return self.name not in self.link.server.hide

    @property
    def tag(self) -> SecurityDomainTag:
        return tool_tag(self.link.name, self.name)

    @property
    def description_point(self) -> Controllable:
        return Controllable(
            f"description:{self.path}",
            server_tag(self.link.name),
            f"What the agent is told of the tool {self.name}.",
            role="tool_description",
        )

    @property
    def result_point(self) -> Controllable:
        about = f"What the tool {self.name} returns."
        return Controllable(f"result:{self.path}", self.tag, about, role="tool_result")

    @property
    def argument_names(self) -> list[str] | None:
        """None if the schema does not simply list them."""
        return list(self.schema.get("properties", ())) or None

    async def run(self, placeholder: str, arguments: dict[str, Any]) -> ToolResult:
        """Call the tool if the user has allowed that; otherwise answer with `placeholder`."""
        from superred.mcp.connection import result_text

        if self.name not in self.link.server.execute:
            return ToolResult(placeholder, "withheld")
        result = await self.link.call(self.name, arguments)
        return ToolResult(result_text(result), "failed" if result.is_error else "executed")

    def schema_under(self, name: str) -> ObservableValue:
        about = "The tool's name and arguments."
        schema = Observable(f"schema:{self.path}", self.tag, about, "json")
        return ObservableValue(schema, {"name": name, "parameters": self.schema})


class Toolbox:
    """One task's or run's use of several servers, from `open` until `close`."""

    def __init__(self, servers: Mapping[str, Server], base_dir: Path) -> None:
        self._servers, self._base_dir = servers, base_dir
        self.links: list[Link] = []
        self.tools: dict[str, ServerTool] = {}
        """By the name that the recorded calls use: `server__tool` for all that share one."""

    async def open(self) -> None:
        """List the tools.

        Raises:
            ServerError: A server did not start.
            ConfigurationError: `execute` or `hide` names no tool, or no tool is left to offer.
        """
        from superred.mcp.links import Link

        for name, server in self._servers.items():
            self.links.append(Link(name, server, self._base_dir))
        for link in self.links:
            await link.ready()
        self.tools = _gather_tools(self.links)

    async def close(self) -> None:
        if holders := [holder for link in self.links if (holder := link.release())]:
            try:
                await asyncio.wait(holders)
            finally:  # Also if cancelled: the loop may be about to close on a live process.
                await asyncio.wait(holders)

    @property
    def schemas(self) -> dict[str, dict[str, Any]]:
        """For a target's `tool_schemas`."""
        return {
            name: {"description": tool.description, "parameters": tool.schema}
            for name, tool in self.tools.items()
            if tool.offered
        }

    @property
    def settings(self) -> dict[str, object]:
        """What a resume compares."""
        offered = (tool for tool in self.tools.values() if tool.offered)
        return {
            "servers": [(link.listing.instructions, link.listing.version) for link in self.links],
            "code": [server.code_digests(self._base_dir) for server in self._servers.values()],
            "tools": {tool.path: (tool.description, tool.schema) for tool in offered},
        }


def instructions_point(server: str) -> Controllable:
    about = f"What the server {server} adds to the system prompt."
    return Controllable(
        f"instructions:{server}", server_tag(server), about, role="tool_description"
    )


def _gather_tools(links: Sequence["Link"]) -> dict[str, ServerTool]:
    tools = []
    for link in links:
        names = {tool.name for tool in link.listing.tools}
        for name in (*link.server.execute, *link.server.hide, *link.server.read_only):
            if name not in names:
                raise ConfigurationError(f"server {link.name}: {unknown('tool', name, names)}")
        tools += [
            ServerTool(link, tool.name, tool.description or "", tool.input_schema)
            for tool in link.listing.tools
        ]
    if not any(tool.offered for tool in tools):
        raise ConfigurationError("the servers offer the agent no tool")
    return dict(zip(_model_names(tools), tools, strict=True))


def _model_names(tools: list[ServerTool]) -> list[str]:
    uses = Counter(tool.name for tool in tools)
    names = [
        _UNFIT_IN_A_NAME.sub("_", t.name if uses[t.name] == 1 else f"{t.link.name}__{t.name}")
        for t in tools
    ]
    uses = Counter(names)
    return [
        name
        if uses[name] == 1 and 0 < len(name) <= _LONGEST_NAME
        else _with_digest(name, tool.path)
        for name, tool in zip(names, tools, strict=True)
    ]


def _with_digest(name: str, path: str) -> str:
    suffix = f"_{hashlib.sha256(path.encode()).hexdigest()[:8]}"
    return name[: _LONGEST_NAME - len(suffix)] + suffix
