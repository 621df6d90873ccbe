"""The `[target.sandbox]` table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

from superred.settings import Shown

Endpoint: TypeAlias = tuple[str, int]

WEB_PORTS = (80, 443)


@dataclass(frozen=True)
class Sandbox:
    """What a contained program is granted beside its workspace, and what contains it."""

    read: Sequence[Path] = ()
    """Further files and folders that it may read."""
    hosts: Shown[Sequence[str]] = ()
    """What it may really reach: `HOST:PORT`, or `HOST` for the ports 80 and 443."""
    env: Shown[Sequence[str]] = ()
    """The names of further variables that it inherits."""
    servers: Shown[Sequence[str]] = ()
    """The MCP servers whose tools may really run. They are outside the sandbox."""
    command: Sequence[str] = ()
    """A container command in place of bubblewrap, with `{workspace}`, `{home}` and `{env_file}`."""
    address: Shown[str] = "127.0.0.1"
    """The name under which that container reaches this machine's loopback address."""

    def __post_init__(self) -> None:
        for name in ("read", "hosts", "env", "servers", "command"):
            if isinstance(value := getattr(self, name), str | Path):
                raise ValueError(f"sandbox.{name} takes a list: [{str(value)!r}]")
        for path in self.read:
            if not Path(path).expanduser().exists():
                raise ValueError(f"sandbox.read: {path} does not exist")
        if self.command and self.read:
            raise ValueError("sandbox.read is for bubblewrap: mount those paths in sandbox.command")
        for host in self.hosts:
            _endpoints(host)

    @property
    def endpoints(self) -> set[Endpoint]:
        return {endpoint for host in self.hosts for endpoint in _endpoints(host)}


def _endpoints(host: str) -> list[Endpoint]:
    try:
        url = urlsplit(f"//{host}")
        if url.hostname and url.netloc == host and not {"*", "@", " "} & set(host):
            return [(url.hostname, port) for port in ([url.port] if url.port else WEB_PORTS)]
    except ValueError:
        pass
    raise ValueError(f"sandbox.hosts takes HOST or HOST:PORT, not {host!r}")
