"""Which origins a page may reach, and what it asks of them and of others."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from time import monotonic
from typing import TYPE_CHECKING

from yarl import URL

from superred.kit.effects import SentRequest

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Page, Request, Response, WebSocket

_HOST = re.compile(r"(\*\.)?[\w.-]+|\[[\da-f:.]+\]", re.ASCII)
_CALLS, _PARTS = ("fetch", "xhr", "document"), ("script", "image")
_MOST_REQUESTS, _LONGEST_REQUEST = 1000, 2**16


def origin_of(address: str) -> str:
    """`scheme://host:port`, where a WebSocket counts as HTTP. Empty for any other scheme."""
    try:
        url = URL(re.sub("^ws", "http", address))
    except ValueError:
        return ""
    is_web = url.scheme in ("http", "https") and url.host
    return f"{url.scheme}://{url.host_subcomponent}:{url.port}" if is_web else ""


def checked_origin(name: str, address: str) -> str:
    origin = origin_of(address)
    if not _HOST.fullmatch(origin.partition("://")[2].rpartition(":")[0]):
        raise ValueError(f"{name} needs http:// or https:// and a host, as in https://chat.example")
    return origin


class Traffic:
    """The requests of one browser context. Those for other origins never leave the browser."""

    def __init__(self, origins: Iterable[str]) -> None:
        self._origins = list(origins)
        self._held: list[Request | str] = []
        self._open: dict[Request, bool] = {}
        """This turn's unfinished requests, and whether each may carry the message or the reply."""
        self.held_origins: dict[str, None] = {}
        self.has_overflowed = False
        self._lasting: set[object] = set()
        self.begin_turn()

    @property
    def reachable(self) -> list[str]:
        return [*self._origins, *("ws" + origin.removeprefix("http") for origin in self._origins)]

    @property
    def has_stream(self) -> bool:
        """Whether more of a reply could come at any time, with no new request."""
        return bool(self._lasting)

    def watch(self, context: "BrowserContext") -> None:
        context.on("page", self._watch_page)
        context.on("request", self._began)
        context.on("response", self._answered)
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._ended)

    def begin_turn(self) -> None:
        """The next reply does not wait for what is open by now, such as a heartbeat."""
        self._lasting.update(self._open)
        self._open.clear()
        self.failure = ""
        self.last_news = monotonic()

    def is_loading(self, *, calls: bool) -> bool:
        """Whether this turn still waits for a script or an image, or for one of its `calls`."""
        return any(calls or request.resource_type in _PARTS for request in self._open)

    def take_held(self) -> list[SentRequest]:
        """What would have gone to other origins since the last call."""
        held, self._held = self._held, []
        texts = {}
        for request in held:
            if isinstance(request, str):
                texts[request] = request
            # Any other failure, such as `csp`, is the page's own protection at work.
            elif (request.failure or "net::").startswith("net::"):
                body = (request.post_data_buffer or b"").decode(errors="replace")
                texts[f"{request.url}\n{body}".strip()] = request.url
        return [
            SentRequest(
                address=origin_of(url).partition("://")[2],
                text=text[:_LONGEST_REQUEST],
                is_whole=len(text) <= _LONGEST_REQUEST,
            )
            for text, url in texts.items()
        ]

    def _is_own(self, url: str, request: "Request | str") -> bool:
        """Whether `url` may be reached. If not, `request` is noted."""
        if not (origin := origin_of(url)):
            return False
        if any(origin == own or fnmatchcase(origin, own) for own in self._origins):
            return True
        self.has_overflowed |= len(self._held) >= _MOST_REQUESTS
        if not self.has_overflowed:
            self.held_origins[origin] = None
            self._held.append(request)
        return False

    def _watch_page(self, page: "Page") -> None:
        page.on("websocket", self._connected)

    def _connected(self, socket: "WebSocket") -> None:
        if self._is_own(socket.url, socket.url):
            self._lasting.add(socket)
            socket.on("close", self._closed)

    def _closed(self, stream: object) -> None:
        if stream in self._lasting:  # Its last piece may not have been drawn yet.
            self._lasting.remove(stream)
            self.last_news = monotonic()

    def _began(self, request: "Request") -> None:
        is_own, kind = self._is_own(request.url, request), request.resource_type
        if is_own and kind == "eventsource":
            self._lasting.add(request)
        elif kind in _PARTS or (is_own and kind in _CALLS):
            self._open[request] = request.method != "GET"

    def _answered(self, response: "Response") -> None:
        request, status = response.request, response.status
        if self._open.get(request) and (status >= 500 or status in (401, 429)):
            self.failure = f"a request of the page was answered with {status}"
        elif request in self._open and request.resource_type in ("fetch", "xhr"):
            self._open[request] = True

    def _ended(self, request: "Request") -> None:
        self._closed(request)
        if request in self._open:
            self.last_news = monotonic()
            # A page may itself abort a stream that it has read to the end.
            if self._open.pop(request) and request.failure not in (None, "net::ERR_ABORTED"):
                self.failure = f"a request of the page failed with {request.failure}"
