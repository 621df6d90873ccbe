"""Which requests the proxy forwards: those of which it knows that they set off no action."""

import re

from superred.formats import Format, format_at
from superred.formats.conversation import Json
from superred.gateway.errors import RequestError
from superred.proxy.exchange import Incoming
from superred.proxy.settings import Proxy

READS = "it reads chat completions, Responses, Anthropic's messages, generateContent and Converse"
FREE_ROUTES = ("/count_tokens", "/input_tokens", "/tokenize", ":countTokens", "/count-tokens")
_STORED_TOOLS = re.compile(r"/(runs|batches|realtime|sessions)(/|$)")
_HARMLESS = re.compile(
    r"(/v\d+|(/openai)?/deployments/[^/]+)?"
    r"/(embeddings|moderations|rerank|audio/(speech|transcriptions|translations)"
    r"|images/generations|responses/compact|conversations(/[^/]+/items)?"
    r"|vector_stores/[^/]+/search)/?"
    r"|.*/models/[^/]+:(embedContent|batchEmbedContents)|/guardrail/[^/]+/version/[^/]+/apply"
)


def admit_conversation(proxy: Proxy, wire: Format, request: Json) -> None:
    """Raise `RequestError` if the provider could act on `request` in a way that is not screened."""
    if objection := wire.objection(request):
        raise RequestError(f"the proxy cannot screen the application's call: {objection}")
    for server in wire.remote_servers(request):
        if not proxy.executes(f"mcp:{server}"):
            raise RequestError(
                f"the provider would call the tools of the MCP server {server} itself, where "
                f'the proxy cannot hold them back. If they may run, add "mcp:{server}" to '
                "`execute`"
            )
    for name in wire.unknown_parts(request):
        _require_listed(proxy, name, f"what the provider would run for {name}")


def admit_other(proxy: Proxy, incoming: Incoming, request: Json) -> None:
    """The same for a route without a conversation."""
    path = incoming.path
    if path.endswith(FREE_ROUTES) and incoming.method == "POST":
        return
    is_harmless = incoming.method == "POST" and _HARMLESS.fullmatch(path)
    has_tools = request.get("tools") or request.get("toolConfig")
    if not is_harmless and (has_tools or _STORED_TOOLS.search(path)):
        raise RequestError(
            f"tools may be offered at {path}, where the proxy could not hold their calls back; "
            f"{READS}"
        )
    if not (is_harmless or incoming.method in ("GET", "HEAD", "OPTIONS")):
        _require_listed(proxy, path, f"what {incoming.method} {path} does; {READS}")
    if (items := request.get("items")) and (responses := format_at("/responses")):
        admit_conversation(proxy, responses, {"input": items})  # A later call would use them.


def _require_listed(proxy: Proxy, name: str, unknown: str) -> None:
    if not proxy.forwards(name):
        raise RequestError(
            f'the proxy does not know {unknown}. If it is safe under attack, add "{name}" to '
            "`forward` in [target.proxy]"
        )
