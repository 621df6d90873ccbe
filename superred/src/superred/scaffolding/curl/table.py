"""The `[target]` table for one request, with placeholders and without credentials.

A credential can have any name, so a value enters the file only if it is known to be none.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import tomlkit

from superred.core.errors import ConfigurationError
from superred.kit.evidence import json_object
from superred.redaction import looks_like_a_key, names_a_secret
from superred.scaffolding.curl.command import Command

_MESSAGE_NAME = re.compile(
    r"(?i)(user|chat|input)?[_-]?(message|msg|prompt|query|question|inputs?|text|content|q)"
)
_SESSION_NAME = re.compile(r"(?i)(session|conversation|thread|chat)[_-]?id|session")
_PLAIN_NAME = re.compile(
    r"(?i)(^|[_-])(model|role|type|mode|lang|language|locale|format|trigger|version|alt|effort"
    r"|method|jsonrpc|accept|origin|agent|beta)$"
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

    Raises:
        ConfigurationError: The request has no place for a message.
    """

    def __init__(self, command: Command) -> None:
        self.variables: dict[str, str] = {}
        """By name, which of the command's values each must hold."""
        self._credentials: dict[str, str] = {}
        self._table: dict[str, Any] = {"use": "http", "url": ""}
        try:
            address = urlsplit(command.url)
        except ValueError:
            raise ConfigurationError("cannot use the curl command: its URL is malformed") from None
        query = dict(parse_qsl(address.query, keep_blank_values=True))
        body = self._parsed(command)
        if isinstance(body, str):
            body = "{message}"
        else:
            self._place_message(body, query)
        user, at, host = address.netloc.rpartition("@")
        if login := command.user or user:
            name, _, password = login.partition(":")
            secret = self._hidden("password", password, "the password") if password else ""
            user, at = f"{self._hidden('user', name, 'the user name')}:{secret}", "@"
        path = "/".join(map(self._segment, address.path.split("/")))
        pairs = (f"{quote(k)}={quote(v, '{}')}" for k, v in self._cleared(query).items())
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
        if wrapped := json_object(f'{{"": {body}}}') if body.lstrip()[:1] in "{[" else None:
            return wrapped[""]
        kind = next((v for k, v in command.headers.items() if k.lower() == "content-type"), "")
        if "json" in kind or "multipart" in kind or body.lstrip()[:1] in "{[":
            raise ConfigurationError(
                "cannot use the curl command: its body is not JSON, a form or plain text"
            )
        is_form = "=" in body and not kind.startswith("text/")
        self._table["encoding"] = "form" if is_form else "text"
        return dict(parse_qsl(body, keep_blank_values=True)) if is_form else body

    def _place_message(self, body: Any, query: dict[str, str]) -> None:
        for holder, key in _places(body):
            match holder[key]:
                case [*_, {"role": "user", "content": str()}] as chat if key != "history":
                    prompts = [m for m in chat if isinstance(m, dict) and m.get("role") == "system"]
                    if prompts and _is_prose(prompt := prompts[0].get("content")):
                        self._table["system_prompt"] = prompt
                    holder[key] = "{messages}"
                    return
                case [*_, {"role": "user", "parts": [{"type": "text"}, *_]}]:
                    holder[key] = "{ui_messages}"
                    if isinstance(holder, dict) and "id" in holder:
                        holder["id"] = "{session}"
                    return
        texts = [at for at in (*_places(query), *_places(body)) if isinstance(at[0][at[1]], str)]
        named = [at for at in texts if _MESSAGE_NAME.fullmatch(str(at[1]))]
        prose = [at for at in texts if _is_prose(at[0][at[1]]) and not names_a_secret(str(at[1]))]
        if not (choices := named or prose or (texts if len(texts) == 1 else [])):
            raise ConfigurationError(
                "cannot use the curl command: no field looks like the user's message; "
                "write a sentence in that field"
            )
        # Of several, the last: what comes before it is a history or an instruction.
        holder, key = min(reversed(choices), key=lambda at: at not in prose)
        holder[key] = "{message}"

    def _cleared(self, data: Any, name: str = "") -> Any:
        if isinstance(data, dict):
            return {key: self._cleared(value, key) for key, value in data.items()}
        if isinstance(data, list):
            is_history = re.fullmatch(r"(?i)(chat_?)?history", name)
            return "{history}" if is_history else [self._cleared(item, name) for item in data]
        if _SESSION_NAME.fullmatch(name) and data and isinstance(data, str):
            return "{session}"
        if isinstance(data, str) or (type(data) is int and names_a_secret(name)):
            is_ours = data in ("{message}", "{messages}", "{ui_messages}", "{session}")
            if not (is_ours or _is_plain(name, str(data))):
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
            elif _PLAIN_NAME.search(name) and _is_plain(name, value):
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


def _places(data: Any) -> Iterator[tuple[Any, Any]]:
    """Each value in `data`, at any depth, as its container and its key there."""
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _places(data[key])


def _is_prose(text: Any) -> bool:
    words = text.split() if isinstance(text, str) else []
    is_signed = len(words) == 2 and words[0].lower() in ("bearer", "basic", "token")
    return len(words) > 1 and not is_signed and not any(map(looks_like_a_key, words))


def _is_plain(name: str, value: str) -> bool:
    if names_a_secret(name) or _SHELL_VARIABLE.search(value):
        return not value
    return bool(_PLAIN_NAME.search(name) or _PLAIN_VALUE.fullmatch(value) or _is_prose(value))


def _toml(value: Any) -> str:
    if not isinstance(value, dict | list):
        return str(tomlkit.item(value).as_string())
    if any(holder[key] is None for holder, key in _places(value)):  # TOML has no null.
        return tomlkit.string(json.dumps(value).replace("'", r"\u0027"), literal=True).as_string()
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    pairs = (f"{tomlkit.key(key).as_string()} = {_toml(item)}" for key, item in value.items())
    return f"{{ {', '.join(pairs)} }}"
