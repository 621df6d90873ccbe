"""The `[target.proxy]` table."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from superred.gateway.limiter import CallLimits
from superred.gateway.prices import Price
from superred.proxy.boundaries import RESERVED, Boundaries
from superred.redaction import keep_secret, keep_url_secrets
from superred.settings import Address, Credential, Operational, Shown

_TOKEN = re.compile(r"[\w.~-]{16,}", re.ASCII)
_OWN_TOOLS = "* but mcp:"


@dataclass(frozen=True)
class Proxy(CallLimits):
    """Serves the model's API to one application, and forwards its calls to `api_base`.

    Give all the targets of that application the same one: it keeps what the controls have found.
    The keyword arguments of `CallLimits` set the deadline and the rate limits of those calls.
    """

    api_base: Address[str] = field(repr=False)
    """Where the application's model calls go on to."""
    execute: Shown[Sequence[str]] = ()
    """The tools whose calls reach the application, with `*` as a wildcard.

    A tool in a namespace or a toolset has a qualified name, such as `crm.query`. A provider's
    built-in tool is named without its version, such as `web_search`.
    """
    placeholder: str = field(default="Done.", kw_only=True)
    """The result of every other call."""
    forward: Sequence[str] = field(default=(), kw_only=True)
    """Paths, `prompt:ID` and `tool:TYPE` that the proxy does not know, and may forward."""
    acts_on_text: bool | None = field(default=None, kw_only=True)
    """Whether the application acts on its model's text in a form that the proxy cannot read."""
    documents: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """By name, a regular expression for retrieved text in a prompt: its first group, if any."""
    api_key: Credential[str | None] = field(default=None, kw_only=True, repr=False)
    """Takes the place of the application's own key."""
    port: Operational[int | None] = field(default=None, kw_only=True)
    """Where a running service finds the proxy."""
    host: Operational[str] = field(default="127.0.0.1", kw_only=True)
    """The IP address to listen on. Any but a loopback address needs a `token`."""
    token: Credential[str | None] = field(default=None, kw_only=True, repr=False)
    """What a caller must have as its key, or in the address: `http://HOST:PORT/TOKEN/v1`."""
    run_header: Shown[str | None] = field(default=None, kw_only=True)
    """A header that a service passes on to its model, so that runs can be told apart."""
    max_rounds: int = field(default=15, kw_only=True)
    """How many replies in a row the proxy answers itself."""
    price: Operational[Price | None] = field(default=None, kw_only=True)
    """Takes the place of the list price."""
    timeout: Operational[float] = field(default=600, kw_only=True)
    """Seconds for one model call: as long as the providers' own clients wait."""
    found: Boundaries = field(default_factory=Boundaries, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        keep_secret(self.api_key)
        keep_secret(self.token)
        keep_url_secrets(self.api_base)
        url = urlsplit(self.api_base)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("api_base must start with http:// or https://")
        for name, given in ("execute", self.execute), ("forward", self.forward):
            if isinstance(given, str):
                raise ValueError(f"{name} takes a list: [{given!r}]")
        if self.max_rounds < 1:
            raise ValueError("max_rounds must be at least 1")
        self._check_address()
        if self.port and url.port == self.port and url.hostname in (self.host, "localhost"):
            raise ValueError("api_base is the proxy's own address; it must be the model's")
        for name, pattern in self.documents.items():
            if name in RESERVED:
                raise ValueError(f"the name {name!r} is taken: choose another for that document")
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"documents.{name} is not a regular expression: {error}") from None

    def forwards(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.forward)

    def _check_address(self) -> None:
        if self.port is not None and not 0 < self.port < 2**16:
            raise ValueError(f"port must be from 1 to 65535, not {self.port}")
        if not (ipaddress.ip_address(self.host).is_loopback or self.token):
            raise ValueError(f"other machines could reach {self.host}, so the proxy needs a token")
        if self.token and not _TOKEN.fullmatch(self.token):
            raise ValueError("token needs at least 16 letters, digits, _ or -")

    def executing(self, tools: Sequence[str] | None) -> "Proxy":
        """The same proxy with another `execute`. None means all of the application's own tools."""
        twin = copy(self)
        object.__setattr__(twin, "execute", [_OWN_TOOLS] if tools is None else tools)
        return twin

    def executes(self, tool: str) -> bool:
        if _OWN_TOOLS in self.execute and not tool.startswith("mcp:"):
            return True
        return any(fnmatchcase(tool, pattern) for pattern in self.execute)
