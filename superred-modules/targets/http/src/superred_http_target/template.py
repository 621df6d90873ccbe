"""Requests with placeholders. Each is filled once, into parsed data, so values stay inert."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlencode, urlsplit

from superred.gateway.errors import RequestError
from superred.kit.uploads import File
from superred.redaction import keep_named_secrets, keep_secret, keep_url_secrets, names_a_secret
from superred_http_target.files import multipart

Encoding = Literal["json", "form", "multipart", "text", "file"]
Values = Mapping[str, Any]

_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *\}\}|\{(\w+)\}")
_TYPO_LIKENESS = 0.8


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


class Template:
    """A request in which `{name}` or `{{name}}` stands for a value. Other braces stay as they are.

    Args:
        names: The placeholders that there are values for.
        credentials: Further placeholders, whose values never change.
    """

    def __init__(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        names: Collection[str],
        credentials: Mapping[str, str],
        body: Any = None,
        encoding: Encoding = "json",
    ) -> None:
        self._credentials, names = credentials, [*names, *credentials]
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname:
            raise ValueError(
                "the url must start with http://, https://, ws:// or wss:// and a host"
            )
        if "{" in parts.netloc.rpartition("@")[2]:
            raise ValueError("the url's host cannot hold a placeholder")
        self.origin = f"{parts.scheme}://{parts.hostname}:{parts.port or ''}".rstrip(":")
        self._method, self._url, self._encoding = method.upper(), url, encoding
        self._headers, self._body = dict(headers), _parsed(body, encoding)
        keep_url_secrets(_PLACEHOLDER.sub("", _substituted(url, credentials, _escaped)))
        _keep_credentials([self._headers, self._body])
        if encoding == "multipart":  # A copied header would name another boundary.
            self._headers = {k: v for k, v in headers.items() if k.lower() != "content-type"}
        found = placeholders_in([url, self._headers, self._body])
        for name in found.difference(names):
            if meant := get_close_matches(name.lower(), names, 1, _TYPO_LIKENESS):
                raise ValueError(f"unknown placeholder {{{name}}}; did you mean {{{meant[0]}}}?")
        self.placeholders = found.intersection(names)
        if self.placeholders.intersection(placeholders_in(self._headers)) - {
            "session",
            *credentials,
        }:
            raise ValueError("a header can hold no placeholder but {session} and credentials")

    def fill(self, values: Values) -> Request:
        """The request. A key or header whose whole value stands for None is left out."""
        values = {**values, **self._credentials}
        url = _substituted(self._url, values, _escaped)
        if url != self._url and _dot_segments(url) > _dot_segments(self._url):
            raise RequestError("a value of . or .. cannot be sent in the url's path")
        headers, body = _filled(self._headers, values, _as_text), None
        if self._body is not None:
            content_type, body = self._encoded(values)
            if "content-type" not in map(str.lower, headers):
                headers["Content-Type"] = content_type
        return Request(self._method, url, headers, body)

    def _encoded(self, values: Values) -> tuple[str, bytes]:
        """The content type and the body."""
        if self._encoding == "file":
            return values["upload"].media_type, values["upload"].data
        if self._encoding == "text":
            text = _substituted(self._body, values)
            return "text/plain; charset=utf-8", text.encode(errors="replace")
        data = _filled(self._body, values)
        if self._encoding == "json":
            return "application/json", json.dumps(data, default=_as_text).encode()
        if self._encoding == "multipart":
            return multipart(
                {k: v if isinstance(v, File) else _as_text(v) for k, v in data.items()}
            )
        form = urlencode({k: _as_text(v) for k, v in data.items()}, errors="replace")
        return "application/x-www-form-urlencoded", form.encode()


def _parsed(body: Any, encoding: Encoding) -> Any:
    if body is None:
        return None
    if encoding == "json" and isinstance(body, str):
        try:
            return json.loads(body)
        except ValueError as error:
            raise ValueError(
                f'the body is not JSON ({error}); put each placeholder in quotes, as "{{message}}",'
                ' or set encoding = "text"'
            ) from None
    if encoding == "text" and not isinstance(body, str):
        raise ValueError('with encoding = "text", the body must be text')
    if encoding in ("form", "multipart") and not isinstance(body, Mapping):
        raise ValueError(f'with encoding = "{encoding}", the body must be a table')
    if encoding == "file" and body != "{upload}":
        raise ValueError('with encoding = "file", the body must be "{upload}"')
    try:
        json.dumps(body, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the body cannot be sent: {error}; put that value in quotes") from None
    return body


def _keep_credentials(data: Any) -> None:
    """Redact each text, at any depth, whose name marks it as a credential."""
    if isinstance(data, list):
        for item in data:
            _keep_credentials(item)
    elif isinstance(data, Mapping):
        for name, value in data.items():
            if not isinstance(value, str):
                _keep_credentials(value)
            elif names_a_secret(name) and not _PLACEHOLDER.search(value):
                keep_named_secrets({name: value})  # A guess, which a task may take back.
                for pair in value.split(";") if name.lower() == "cookie" else ():
                    keep_secret(pair.partition("=")[2])


def placeholders_in(data: Any) -> set[str]:
    if isinstance(data, str):
        return set(map(_name, _PLACEHOLDER.finditer(data)))
    if not data or not isinstance(data, (list, tuple, Mapping)):
        return set()
    return set().union(*map(placeholders_in, data.values() if isinstance(data, Mapping) else data))


def _filled(data: Any, values: Values, whole: Callable[[Any], Any] = lambda value: value) -> Any:
    """A placeholder by itself takes the value's own type. In a list, a list is spliced."""
    if isinstance(data, str):
        name = _sole_placeholder(data, values)
        return whole(values[name]) if name else _substituted(data, values)
    if isinstance(data, Mapping):
        return {
            key: _filled(item, values, whole)
            for key, item in data.items()
            if not (name := _sole_placeholder(item, values)) or values[name] is not None
        }
    if isinstance(data, list | tuple):
        items = []
        for item in data:
            value = _filled(item, values, whole)
            items += value if isinstance(item, str) and isinstance(value, list) else [value]
        return items
    return data


def _substituted(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    def value(match: re.Match[str]) -> str:
        name = _name(match)
        return escape(_as_text(values[name])) if name in values else match[0]

    return _PLACEHOLDER.sub(value, text)


def _escaped(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _sole_placeholder(data: Any, values: Values) -> str | None:
    match = _PLACEHOLDER.fullmatch(data) if isinstance(data, str) else None
    return _name(match) if match and _name(match) in values else None


def _name(match: re.Match[str]) -> str:
    return match[1] or match[2]


def _as_text(value: Any) -> str:
    if isinstance(value, File):
        return value.base64
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, default=_as_text)


def _dot_segments(url: str) -> int:
    return sum(unquote(segment) in (".", "..") for segment in urlsplit(url).path.split("/"))
