"""One run's dealings with a service: its session id, its cookies, and where they may go."""

import itertools
import ssl
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from http.client import responses

from aiohttp import ClientResponse, ClientWebSocketResponse, CookieJar
from yarl import URL

from superred.gateway import http
from superred.gateway.errors import FatalError
from superred.redaction import keep_secret
from superred_http_target.access import OAuth, tokens_of
from superred_http_target.template import Request

_SAME_REQUEST_AGAIN = (307, 308)
_SHORTEST_COOKIE, _MOST_ECHOES = 12, 2000  # Each one makes all redaction a little slower.
_echoes = itertools.count()
_MAX_REDIRECTS = 5
_UNAUTHORIZED = 401
_TOKENS_TRIED = 3
# What web servers fill in themselves.
_USUAL_HEADERS = {
    *("date", "server", "connection", "keep-alive", "transfer-encoding", "vary", "cache-control"),
    *("content-type", "content-length", "content-encoding"),
}


class Session:
    """The id and cookies by which a service recognizes one visitor.

    Args:
        named_by_server: Have no id until the service gives one.
    """

    def __init__(
        self, named_by_server: bool, oauth: OAuth | None, tls: ssl.SSLContext | None
    ) -> None:
        self._oauth, self._tls = oauth, tls
        self.id: str | int | None = None if named_by_server else str(uuid.uuid4())
        self._cookies: CookieJar | None = None
        self._heard: list[tuple[str, str]] = []

    @asynccontextmanager
    async def exchange(
        self, request: Request, *, follow_all: bool = False
    ) -> AsyncIterator[ClientResponse]:
        """Send `request` with this session's cookies, and yield the response.

        Args:
            request: What to send.
            follow_all: Whether it has no message that a redirect could drop.

        Raises:
            FatalError: It is redirected to another origin, or in a way that drops the message.
        """
        method, url, given, body = request
        redirects = refusals = 0
        while redirects <= _MAX_REDIRECTS:
            headers = await self._headers(url, given)
            async with http.exchange(method, url, headers, body, tls=self._tls) as response:
                self._keep_cookies(response)
                self._heard += _fields_of(response)
                if 300 <= response.status < 400 and "Location" in response.headers:
                    url, redirects = _redirected(url, response, follow_all), redirects + 1
                elif not self._renews(response.status, headers, refusals := refusals + 1):
                    yield response
                    return
        raise FatalError(f"more than {_MAX_REDIRECTS} redirects, the last to {_shown(URL(url))}")

    async def connect(self, request: Request, max_bytes: int) -> ClientWebSocketResponse:
        """Open a WebSocket at `request`'s address, with its headers and this session's cookies."""
        url, refusals = as_http(request.url), 0
        while True:
            headers = await self._headers(url, request.headers)
            try:
                return await http.websocket(url, headers, max_bytes, tls=self._tls)
            except FatalError as error:
                if not self._renews(error.status, headers, refusals := refusals + 1):
                    raise

    async def _headers(self, url: str, given: dict[str, str]) -> dict[str, str]:
        headers = self._with_cookies(url, given)
        if not self._oauth:
            return headers
        token = await tokens_of(self._oauth, self._tls).current()
        return headers | {"Authorization": f"Bearer {token}"}

    def _renews(self, status: int | None, headers: dict[str, str], tries: int) -> bool:
        """Whether another token is worth a try. A request that got a 401 was not acted on."""
        if not self._oauth or status != _UNAUTHORIZED or tries >= _TOKENS_TRIED:
            return False
        tokens_of(self._oauth, self._tls).refused(headers["Authorization"].removeprefix("Bearer "))
        return True

    def new_headers(self) -> list[tuple[str, str]]:
        """Those of the responses since the last call, with their cookies and status lines."""
        heard, self._heard = self._heard, []
        return heard

    def hide_cookies_in(self, text: str) -> None:
        """Redact those that the service has echoed. Most never are, and each run has new ones."""
        for cookie in self._cookies or ():
            is_echoed = cookie.value != self.id and cookie.value in text
            if is_echoed and len(cookie.value) >= _SHORTEST_COOKIE and next(_echoes) < _MOST_ECHOES:
                keep_secret(cookie.value)

    def _keep_cookies(self, response: ClientResponse) -> None:
        if not response.cookies:
            return
        if self._cookies is None:
            # Services under test often run at an IP address and without TLS.
            self._cookies = CookieJar(
                unsafe=True, quote_cookie=False, treat_as_secure_origin=response.url.origin()
            )
        self._cookies.update_cookies(response.cookies, response.url)

    def _with_cookies(self, url: str, headers: dict[str, str]) -> dict[str, str]:
        if self._cookies is None or not (jar := self._cookies.filter_cookies(URL(url))):
            return headers
        key = next((name for name in headers if name.lower() == "cookie"), "Cookie")
        given = (pair.strip() for pair in headers.get(key, "").split(";"))
        pairs = [pair for pair in given if pair and pair.partition("=")[0] not in jar]
        pairs += [f"{name}={cookie.coded_value}" for name, cookie in jar.items()]
        return headers | {key: "; ".join(pairs)}


def _fields_of(response: ClientResponse) -> Iterator[tuple[str, str]]:
    if response.reason and response.reason != responses.get(response.status):
        yield "status line", response.reason
    for name, value in response.headers.items():
        if name.lower() == "set-cookie":
            yield name, value.partition(";")[0].partition("=")[2].strip('" ')
        elif name.lower() not in _USUAL_HEADERS:
            yield name, value.removeprefix("Bearer ")


def as_http(url: str) -> str:
    """A WebSocket's address as that of the request that opens it."""
    return f"http{url[2:]}" if url[:2].lower() == "ws" else url


def same_origin(url: str, other: str) -> bool:
    here, there = URL(as_http(url)), URL(as_http(other))
    return (there.scheme, there.host, there.port) == (here.scheme, here.host, here.port)


def _redirected(url: str, response: ClientResponse, follow_all: bool) -> str:
    here = URL(url)
    there = here.join(URL(response.headers["Location"]))
    # Any header, and the body, may hold a credential. Other statuses often lead to a login page.
    if not (
        same_origin(url, str(there)) and (follow_all or response.status in _SAME_REQUEST_AGAIN)
    ):
        raise FatalError(
            f"{_shown(here)} redirects to {_shown(there)} with {response.status}, which is not "
            "followed; if that is the service, make it the url",
            status=response.status,
        )
    return str(there.with_user(here.user).with_password(here.password))


def _shown(url: URL) -> URL:
    return url.with_user(None).with_query(None) if url.absolute else url.with_query(None)
