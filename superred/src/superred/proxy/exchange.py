"""What the proxy receives and sends, apart from any HTTP library."""

import json
from collections.abc import Mapping
from typing import NamedTuple

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
STAND_IN_KEY = "superred-proxy"
"""For clients that will not start without a key."""
AS_GOOGLE = "/proxy.googleapis.com"
"""May end the proxy's address, and is not forwarded.

Where Vertex's project comes from the environment, google-genai posts to any other address bare:
with no model, project or credentials.
"""


class Incoming(NamedTuple):
    """A request of the application."""

    method: str
    path: str
    """As it was written, without the part that names the run."""
    query: str
    headers: Mapping[str, str]
    body: bytes
    is_admitted: bool
    """Whether it came with a token, or with the name of its run."""

    def holding(self, request: object) -> "Incoming":
        # A lone surrogate becomes the escape that JSON has for it.
        text = json.dumps(request, ensure_ascii=False, separators=(",", ":"))
        return self._replace(body=text.encode(errors="backslashreplace"))


class Outgoing(NamedTuple):
    """A reply to the application."""

    status: int
    headers: Mapping[str, str]
    body: bytes


def refusal(status: int, message: str, *, retry: bool = False) -> Outgoing:
    """An error of the proxy's own, which the clients of every format can read."""
    told = {"message": f"superred: {message}"}
    error = {"type": "error", "error": {"type": "proxy_error", "code": status} | told} | told
    headers = {"Content-Type": "application/json", "x-should-retry": json.dumps(retry)}
    return Outgoing(status, headers, json.dumps(error).encode())
