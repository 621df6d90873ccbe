"""Servers of agents that describe themselves, so that their address is all that a user gives."""

import asyncio
import re
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from yarl import URL

from superred.gateway import current_account
from superred.gateway.errors import FatalError, UnreachableError
from superred_http_target.protocols import a2a, adk, gradio, langgraph
from superred_http_target.protocols.client import Chat, Client, NewChat

__all__ = ["Chat", "Client", "NewChat", "discover"]

# Users often have the address of one endpoint, and not the server's.
_ENDPOINT = re.compile(
    r"(/\.well-known/agent(-card)?\.json|/run(_sse)?|/runs/(wait|stream)"
    r"|/gradio_api/call/(?P<name>[^/]+))?/*$"
)


@dataclass
class _Servers:
    """What one run has found out. It is kept for as long as that run's budget."""

    found: dict[tuple[str, str | None], NewChat | None] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_servers = WeakKeyDictionary[object, _Servers]()


async def discover(client: Client, agent: str | None, seconds: float) -> NewChat | None:
    """What starts a chat at the client's address, or None if no such server is there.

    Raises:
        FatalError: It has no agent, or several to choose from. That stops the run.
    """
    account = current_account()
    servers = _servers.setdefault(account.gateway.budget.whole, _Servers())
    async with servers.lock:
        if (key := (client.request.url, agent)) not in servers.found:
            try:
                async with asyncio.timeout(seconds):
                    servers.found[key] = await _ask(client, agent)
            except TimeoutError:
                servers.found[key] = None
            except UnreachableError:  # The message itself will report that, and try again.
                return None
            except FatalError as error:
                account.failed(discover, key, error)
                raise
        return servers.found[key]


async def _ask(client: Client, agent: str | None) -> NewChat | None:
    path = URL(client.request.url).raw_path
    endpoint = next(_ENDPOINT.finditer(path))
    base, name = path[: endpoint.start()], agent or endpoint["name"]
    for find in (a2a.find, adk.find, langgraph.find, gradio.find):
        if found := await find(client, base, name):
            return found
    if agent:
        raise FatalError(
            "`agent` is set, but no A2A, ADK, LangGraph or Gradio server is at the url"
        )
    return None
