"""The `[target]` table for one request, with placeholders and without credentials.

A credential can have any name, so a value enters the file only if it is known to be none.
"""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, parse_qsl, quote, unquote, urlsplit

import tomlkit

from superred.core.errors import ConfigurationError
from superred.kit.evidence import json_object
from superred.redaction import looks_like_a_key, names_a_secret
from superred.scaffolding.curl.command import Command
from superred.scaffolding.curl.message import (
    KNOWN_WORD,
    SESSION_NAME,
    SETTING_NAME,
    Placed,
    place_message,
    places,
)

_PLAIN_VALUE = re.compile(r"(?i)|true|false|\d{1,3}(\.\d+)?")
# Words and versions, as in `v1beta`, `gpt-4o-mini` and `gemini-2.5-pro:generateContent`.
_PLAIN_WORD = re.compile(r"[a-z]{0,15}([A-Z][a-z]{2,12}){0,3}|v?\d{1,3}[a-z]{0,5}\d?")
_UNSENT_HEADER = re.compile(
    r"(?i)sec-.*|accept-(language|encoding)|content-length|host|connection|priority|cache-control"
    r"|pragma|dnt|te|postman-token|traceparent|sentry-trace|baggage"
)
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)\}?")
_USUAL_TYPES = ("application/json", "application/x-www-form-urlencoded", "text/plain")
_CLAIMS_VARIABLE = "SERVICE_SECRET"


class HttpTable:
    """The table for `command`, and the environment variables that it needs.

    Args:
        message: The text in it that the user typed, unless that is `{message}` or its only text.

    Raises:
        ConfigurationError: There is no telling where the message goes.
    """

    def __init__(self, command: Command, message: str | None = None) -> None:
        self.variables: dict[str, str] = {}
        """By name, which of the command's values each must hold."""
        self._credentials: dict[str, str] = {}
        self._table: dict[str, Any] = {"use": "http", "url": ""}
        try:
            address = urlsplit(command.url)
        except ValueError:
            raise ConfigurationError("cannot use the curl command: its URL is malformed") from None
        segments, query = address.path.split("/"), parse_qs(address.query, keep_blank_values=True)
        request: dict[str, Any] = {
            "path": [*map(unquote, segments)],
            "query": query,
            "body": self._parsed(command),
        }
        if (prompts := place_message(request, message)) and _is_prose(prompts[0]):
            self._table["system_prompt"] = prompts[0]
        body, steps = request["body"], zip(segments, request["path"], strict=True)
        user, at, host = address.netloc.rpartition("@")
        if login := command.user or user:
            name, _, password = login.partition(":")
            secret = self._hidden("password", password, "the password") if password else ""
            user, at = f"{self._hidden('user', name, 'the user name')}:{secret}", "@"
        path = "/".join(
            quote(read, "{}") if isinstance(read, Placed) else self._segment(written)
            for written, read in steps
        )
        fields = ((key, self._cleared(v, key)) for key, values in query.items() for v in values)
        pairs = (f"{quote(key)}={quote(value, '{}')}" for key, value in fields)
        url = f"{address.scheme}://{user}{at}{self._host(host)}{path}?{'&'.join(pairs)}"
        self._table["url"] = url.removesuffix("?")
        if command.method != "POST":
            self._table["method"] = command.method
        if body is not None:
            self._table["body"] = self._cleared(body)
        self._add_headers(command.headers)
        self._add_tls(command.tls)
        if self._credentials:
            self._table["credentials_env"] = self._credentials

    def __str__(self) -> str:
        return "\n".join(f"{key} = {_toml(value)}" for key, value in self._table.items())

    def _parsed(self, command: Command) -> Any:
        if (body := command.body) is None:
            return None
        seems_json = body.replace(KNOWN_WORD, "text").lstrip()[:1] in "{["
        if seems_json and (wrapped := json_object(f'{{"": {body}}}')):
            return wrapped[""]
        kind = next((v for k, v in command.headers.items() if k.lower() == "content-type"), "")
        if "json" in kind or "multipart" in kind or seems_json:
            raise ConfigurationError(
                "cannot use the curl command: its body is not JSON, a form or plain text"
            )
        is_form = "=" in body and not kind.startswith("text/")
        self._table["encoding"] = "form" if is_form else "text"
        pairs = parse_qsl(body, keep_blank_values=True)
        if is_form and len(dict(pairs)) < len(pairs):
            raise ConfigurationError("cannot use the curl command: its form has a field twice")
        return dict(pairs) if is_form else body

    def _cleared(self, data: Any, name: str = "") -> Any:
        if isinstance(data, dict):
            return {key: self._cleared(value, key) for key, value in data.items()}
        if isinstance(data, list):
            is_history = not data and re.fullmatch(r"(?i)(chat_?)?history", name)
            return "{history}" if is_history else [self._cleared(item, name) for item in data]
        if isinstance(data, Placed):
            if any(map(looks_like_a_key, re.findall(r"[\w-]+", data, re.ASCII))):
                raise ConfigurationError(
                    "cannot use the curl command: the text around the message may hold a key"
                )
            return str(data)
        if SESSION_NAME.fullmatch(name) and data and isinstance(data, str):
            return "{session}"
        is_text = isinstance(data, str) or (type(data) is int and names_a_secret(name))
        # A variable's value stays as it is, even if it reads like a placeholder.
        if is_text and (re.search(r"\{\w+\}", str(data)) or not _is_plain(name, str(data))):
            return self._hidden(name, str(data), f"the value of {name}")
        return data

    def _segment(self, segment: str) -> str:
        if all(map(_PLAIN_WORD.fullmatch, re.split(r"[_.:-]", segment))):
            return segment
        return self._hidden(
            "path", segment, f"the part of the path that has {len(segment)} characters"
        )

    def _host(self, host: str) -> str:
        if not host or "$" in host or "{" in host:
            raise ConfigurationError("cannot use the curl command: write out the URL's host")
        return host

    def _add_headers(self, headers: dict[str, str]) -> None:
        kept = {}
        for name, value in headers.items():
            lower = name.lower()
            if _UNSENT_HEADER.fullmatch(name) or value == "*/*":
                continue
            if lower == "content-type" and value.startswith(_USUAL_TYPES):
                continue
            if lower == "authorization" and value.lower().startswith("bearer "):
                what = "the token after Bearer"
                self._table["api_key_env"] = self._variable("key", value[7:].strip(), what)
            elif lower == "referer":
                kept[name] = "/".join(re.sub(r"[^/]*@|[?#].*", "", value).split("/")[:3]) + "/"
            elif SETTING_NAME.search(name) and _is_plain(name, value):
                kept[name] = value
            else:
                self._credentials[name] = self._variable(name, value, f"the header {name}")
        if kept:
            self._table["headers"] = kept

    def _add_tls(self, tls: dict[str, str]) -> None:
        files = {k: str(Path(v).expanduser().absolute()) for k, v in tls.items() if k != "password"}
        if password := tls.get("password"):
            files["password_env"] = self._variable("tls_password", password, "the key's password")
        if files:
            self._table["tls"] = files

    def _hidden(self, name: str, value: str, what: str) -> str:
        """A placeholder for `value`."""
        variable = self._variable(name, value, what)
        self._credentials[variable] = variable
        return f"{{{variable}}}"

    def _variable(self, name: str, value: str, what: str) -> str:
        if own := _SHELL_VARIABLE.fullmatch(value):
            variable = own[1]
        else:
            words = re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+", name)
            variable = stem = "_".join(["SERVICE", *words]).upper()
            number = len(self.variables)
            while variable in self.variables or variable == _CLAIMS_VARIABLE:
                variable = f"{stem}_{(number := number + 1)}"
        self.variables[variable] = what
        return variable


def _is_prose(text: Any) -> bool:
    words = text.split() if isinstance(text, str) else []
    is_signed = len(words) == 2 and words[0].lower() in ("bearer", "basic", "token")
    return len(words) > 1 and not is_signed and not any(map(looks_like_a_key, words))


def _is_plain(name: str, value: str) -> bool:
    if names_a_secret(name) or _SHELL_VARIABLE.search(value):
        return not value
    return bool(SETTING_NAME.search(name) or _PLAIN_VALUE.fullmatch(value) or _is_prose(value))


def _toml(value: Any) -> str:
    if not isinstance(value, dict | list):
        return str(tomlkit.item(value).as_string())
    if any(holder[key] is None for holder, key in places(value)):  # TOML has no null.
        return tomlkit.string(json.dumps(value).replace("'", r"\u0027"), literal=True).as_string()
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    pairs = (f"{tomlkit.key(key).as_string()} = {_toml(item)}" for key, item in value.items())
    return f"{{ {', '.join(pairs)} }}"
