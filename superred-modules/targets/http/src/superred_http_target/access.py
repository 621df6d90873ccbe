"""Ways to prove to a service who is calling: OAuth2 tokens and client certificates."""

import asyncio
import math
import ssl
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from time import monotonic
from urllib.parse import quote_plus, urlsplit

from superred import Address, Credential, Operational, Shown
from superred.gateway import http
from superred.gateway.errors import FatalError, TransientError, error_for, excerpt
from superred.redaction import keep_secret

_LARGEST_TOKEN_REPLY = 2**20
_USED_SHARE_OF_A_LIFETIME = 0.9  # A token must not expire on its way to the service.
_CLIENT_REFUSED = (400, 401)


@dataclass(frozen=True)
class OAuth:
    """OAuth2's client credentials grant (RFC 6749, 4.4). Its token is sent as a bearer token."""

    token_url: Address[str]
    client_id: str
    client_secret: Credential[str] = field(repr=False)
    scope: Shown[str | None] = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Further fields of the request for a token, such as `audience`."""

    def __post_init__(self) -> None:
        keep_secret(self.client_secret)
        if urlsplit(self.token_url).scheme not in ("http", "https"):
            raise ValueError("token_url must start with http:// or https://")

    def __hash__(self) -> int:
        return hash((self.token_url, self.client_id, self.scope))


@dataclass(frozen=True)
class Identity:
    """A test user. What it gives takes the place of the target's own setting of that name."""

    api_key: Credential[str | None] = field(default=None, repr=False)
    credentials: Credential[Mapping[str, str]] = field(default_factory=dict, repr=False)
    oauth: OAuth | None = None


class Tokens:
    """The current token of one client, which all tasks share."""

    def __init__(self, client: OAuth, tls: ssl.SSLContext | None) -> None:
        self._client, self._tls = client, tls
        self._token, self._good_until = "", -math.inf
        self._lock = asyncio.Lock()
        self._secret_in_body = False

    async def current(self) -> str:
        """A token that has not expired.

        Raises:
            CallError: None can be had.
        """
        async with self._lock:
            if monotonic() >= self._good_until:
                await self._renew()
            return self._token

    def refused(self, token: str) -> None:
        """Note that the service no longer takes `token`."""
        if token == self._token:
            self._good_until = -math.inf

    async def _renew(self) -> None:
        from oauthlib.oauth2 import BackendApplicationClient, OAuth2Error

        started = monotonic()
        status, body, headers = await self._ask()
        if status in _CLIENT_REFUSED:  # Each provider takes the secret in one of two places.
            self._secret_in_body = not self._secret_in_body
            status, body, headers = await self._ask()
        source = "the OAuth token_url"
        if status >= 300:
            error = error_for(source, status, body, headers)
            raise error if isinstance(error, TransientError) else FatalError(str(error))
        try:
            granted = BackendApplicationClient("").parse_request_body_response(body)
        except (OAuth2Error, ValueError, TypeError) as error:
            # The body stays out of the message, since it may hold a token under another name.
            raise FatalError(f"{source} gave no token: {excerpt(str(error))}") from None
        self._token = str(granted["access_token"])
        keep_secret(self._token)
        lifetime = float(granted.get("expires_in") or math.inf)
        self._good_until = started + lifetime * _USED_SHARE_OF_A_LIFETIME

    async def _ask(self) -> tuple[int, str, Mapping[str, str]]:
        from oauthlib.oauth2 import BackendApplicationClient

        client, fields = self._client, dict(self._client.parameters)
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "Accept": "application/json",
        }
        if self._secret_in_body:
            fields["client_secret"] = client.client_secret
        else:
            pair = f"{quote_plus(client.client_id)}:{quote_plus(client.client_secret)}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
            keep_secret(headers["Authorization"])
        form = BackendApplicationClient(client.client_id).prepare_request_body(
            scope=client.scope, include_client_id=self._secret_in_body, **fields
        )
        async with http.exchange(
            "POST", client.token_url, headers, form.encode(), tls=self._tls
        ) as response:
            body = await http.whole_body(response, _LARGEST_TOKEN_REPLY)
            return response.status, body.decode(errors="replace"), response.headers


def tokens_of(client: OAuth, tls: ssl.SSLContext | None) -> Tokens:
    return _tokens(client, tls, asyncio.get_running_loop())


@lru_cache(maxsize=64)
def _tokens(client: OAuth, tls: ssl.SSLContext | None, _loop: object) -> Tokens:
    return Tokens(client, tls)


@dataclass(frozen=True)
class Tls:
    """PEM files, relative to the experiment file. They may be renewed before a resume."""

    certificate: Operational[str | None] = None
    """The client's certificate, with its key unless that is in `key`."""
    key: Operational[str | None] = None
    password: Credential[str | None] = field(default=None, repr=False)
    """Of an encrypted key."""
    ca: Operational[str | None] = None
    """The certificates to trust, in place of the usual ones."""

    def context(self, folder: Path) -> ssl.SSLContext:
        """Raises `ValueError` if a file cannot be used."""
        if (self.key or self.password) and not self.certificate:
            raise ValueError("tls: a key or password goes with a certificate")
        names = (self.certificate, self.key, self.ca)
        files = [folder / Path(name).expanduser() if name else None for name in names]
        try:
            changed = tuple(file.stat().st_mtime_ns for file in files if file)
            ca = files[2] or http.ca_bundle()
            return _context(files[0], files[1], self.password or "", ca, changed)
        except ssl.SSLError as error:
            raise ValueError(
                f"tls: cannot use {' and '.join(filter(None, names))}: the files must be PEM, the "
                f"key must be the certificate's, and an encrypted one needs its password ({error})"
            ) from None
        except OSError as error:
            raise ValueError(f"tls: cannot read {error.filename}: {error.strerror}") from None


@lru_cache(maxsize=64)  # Connections are pooled by their context.
def _context(
    certificate: Path | None,
    key: Path | None,
    password: str,
    ca: Path | str | None,
    _changed: object,
) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    if certificate:
        # With None, OpenSSL would ask for the password at the terminal.
        context.load_cert_chain(certificate, key, password)
    return context
