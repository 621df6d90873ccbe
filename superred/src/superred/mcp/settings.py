"""The `[target.mcp]` table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from superred.core import ConfigurationError
from superred.kit.surfaces import unknown
from superred.mcp.servers import Server
from superred.mcp.toolbox import ServerTool
from superred.settings import Operational, Shown


@dataclass(frozen=True)
class Mcp:
    """Stands between an agent and its MCP servers. Give all its targets the same one."""

    file: Path | None = None
    """The JSON file in which the agent's servers are listed, such as `.mcp.json`."""
    execute: Shown[Sequence[str]] = ()
    """The tools that really run, each as `TOOL` or `SERVER.TOOL`, with `*` as a wildcard."""
    servers: dict[str, Server] = field(default_factory=dict, kw_only=True)
    """Further servers, or further settings for those of the file."""
    placeholder: str = field(default="Done.", kw_only=True)
    """The result of every other call."""
    port: Operational[int | None] = field(default=None, kw_only=True)
    """Where a running service finds each server: `http://127.0.0.1:PORT/SERVER/mcp`."""
    used_at_port: set[str] = field(default_factory=set, init=False, repr=False, compare=False)
    """The servers that a service has used so far. It may list their tools only once."""

    def __post_init__(self) -> None:
        if not (self.file or self.servers):
            raise ValueError("give the file that lists the agent's servers, or `servers`")
        if isinstance(self.execute, str):
            raise ValueError(f"execute takes a list: [{self.execute!r}]")
        if self.port is not None and not 0 < self.port < 2**16:
            raise ValueError(f"port must be from 1 to 65535, not {self.port}")

    def executed(self, tools: Mapping[str, ServerTool]) -> dict[str, list[str]]:
        """By server, those of `tools` that really run.

        Raises:
            ConfigurationError: An entry of `execute` fits no tool, or does not say whose it means.
        """
        chosen = {tool.link.name: [*tool.link.server.execute] for tool in tools.values()}
        for pattern in self.execute:
            fits = [t for t in tools.values() if fnmatchcase(t.path, pattern)] or [
                t for t in tools.values() if fnmatchcase(t.name, pattern)
            ]
            if not fits:
                names = (name for tool in tools.values() for name in (tool.name, tool.path))
                raise ConfigurationError(f"mcp.execute: {unknown('tool', pattern, names)}")
            if len(fits) > 1 and "*" not in pattern:
                paths = " or ".join(tool.path for tool in fits)
                raise ConfigurationError(f"mcp.execute: {pattern!r} could be {paths}")
            for tool in fits:
                chosen[tool.link.name] += [tool.name] * tool.offered
        return chosen
