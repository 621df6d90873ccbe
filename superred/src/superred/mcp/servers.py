"""How to reach an MCP server."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from superred.kit.sources import source_digest
from superred.redaction import keep_named_secrets, keep_secret, keep_url_secrets
from superred.settings import Address, Credential, Headers, Operational, Shown

_SOURCES = {".cjs", ".go", ".jar", ".js", ".mjs", ".php", ".py", ".rb", ".sh", ".ts"}


@dataclass(frozen=True, kw_only=True)
class Server:
    """One MCP server: a `command` to start (stdio), a `url`, or an `app`.

    With none of them, it adds to the server of its name in a client's file.
    """

    command: str | None = None
    """The program. It is started without a shell, and anew once a task may have changed it."""
    args: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """Its variables, beside the few that the SDK passes on, such as `PATH` and `HOME`."""
    cwd: str = "."
    """Its working folder, relative to the experiment file."""
    url: Address[str | None] = field(default=None, repr=False)
    transport: Literal["http", "sse"] = "http"
    """Of a `url`: streamable HTTP, or the older HTTP with server-sent events."""
    headers: Headers[dict[str, str]] = field(default_factory=dict, repr=False)
    credentials: Credential[dict[str, str]] = field(default_factory=dict, repr=False)
    """Keys, which may change on a resume: further variables of a command, or headers for a url."""
    app: Operational[Any] = None
    """From Python only: a server object of the SDK, which then runs in this process. A
    resume compares the tools that it lists."""
    execute: Shown[Sequence[str]] = ()
    """The tools that are really called. Any other call gets a placeholder."""
    hide: Shown[Sequence[str]] = ()
    """The tools that the agent is not offered."""
    read_only: Shown[Sequence[str]] = ()
    """Tools that change nothing, beside those that the server marks with `readOnlyHint`."""
    timeout: Operational[float] = 60
    """Seconds that it has to start and list its tools, and then for each call."""

    @property
    def is_reachable(self) -> bool:
        return bool(self.command or self.url or self.app)

    def code_digests(self, base_dir: Path) -> list[str]:
        """Of each source file that the command line names. Data files change as tools run."""
        parts = [self.command or "", *self.args]
        for module in (after.replace(".", "/") for flag, after in pairwise(parts) if flag == "-m"):
            parts = [*parts, f"{module}.py", f"{module}/__main__.py"]
        paths = (base_dir / self.cwd / part for part in parts)
        sources = (path for path in paths if path.suffix in _SOURCES and os.path.isfile(path))
        return [source_digest(path) for path in sources]

    def __post_init__(self) -> None:
        keep_named_secrets(self.env)
        keep_named_secrets(self.headers)
        keep_url_secrets(self.url or "")
        for credential in self.credentials.values():
            keep_secret(credential)
        only_adds = self.execute or self.hide or self.read_only or self.credentials
        ways = sum(map(bool, (self.command, self.url, self.app)))
        if ways > 1 or not (ways or only_adds) or isinstance(self.app, str):
            raise ValueError("a server needs either a command or a url (or, in Python, an app)")
        if not self.command and (self.args or self.env or Path(self.cwd) != Path()):
            raise ValueError("args, env and cwd go with a command")
        if not self.url and self.headers:
            raise ValueError("headers go with a url")
        if self.url and urlsplit(self.url).scheme not in ("http", "https"):
            raise ValueError("url must start with http:// or https://")
        if any(
            isinstance(names, str) for names in (self.args, self.execute, self.hide, self.read_only)
        ):
            raise ValueError("args, execute, hide and read_only must be lists")
        if both := set(self.execute) & set(self.hide):
            raise ValueError(f"{min(both)!r} is in both execute and hide")
        if not self.timeout > 0:
            raise ValueError("timeout must be positive")
