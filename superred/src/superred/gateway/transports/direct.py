"""OpenAI-compatible servers, over pooled connections.

They bypass litellm, which takes seconds to import. With a self-hosted model, the harness is often
the bottleneck.
"""

from typing import Any

from superred import fast_json
from superred.gateway import http
from superred.gateway.calls import Route
from superred.gateway.errors import TransientError, error_for, excerpt


async def send(route: Route, request: dict[str, Any]) -> Any:
    assert route.api_base is not None
    base, mark, query = route.api_base.partition("?")
    path = "completions" if "prompt" in request else "chat/completions"
    url = f"{base.rstrip('/')}/{path}{mark}{query}"
    headers = {"Content-Type": "application/json"}
    if route.api_key:
        headers["Authorization"] = f"Bearer {route.api_key}"
    payload = fast_json.encoded({"model": route.name, **request})
    async with http.exchange("POST", url, headers, payload) as response:
        text = (await http.read(response, route.limits.max_reply_bytes)).decode(errors="replace")
    try:
        reply = fast_json.decoded(text)
    except (ValueError, RecursionError):
        raise TransientError(f"the reply is not JSON: {excerpt(text)}") from None
    if isinstance(reply, dict) and reply.get("error") and not reply.get("choices"):
        # Routers that have already sent their 200 put the real status in the body.
        code = reply["error"].get("code") if isinstance(reply["error"], dict) else None
        raise error_for(route.model, code if isinstance(code, int) else 502, text, {})
    return reply
