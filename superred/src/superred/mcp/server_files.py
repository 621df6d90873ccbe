"""Reads the JSON files in which Claude, Cursor, VS Code and other clients list MCP servers."""

import os
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from superred.core.syntax import unfenced
from superred.kit.surfaces import unknown
from superred.mcp.servers import Server
from superred.redaction import keep_named_secrets
from superred.settings import keep_free_form

_MAX_BYTES = 2**24
_CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")
_VARIABLE = re.compile(r"\$\{(?:(\w+):([^\W\d][^}]*?)|([\w-]+|/))(?::-([^}]*))?\}")
_TRANSPORTS = ("stdio", "sse", "http", "streamablehttp")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_WAYS = {*_URL_KEYS, "type", "command", "args", "env", "envFile", "cwd", "headers", "oauth", "auth"}
_Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    """A client's own keys, such as `autoApprove`, are passed over: they let nothing execute."""

    type: str | None = None
    command: str | None = None
    args: list[_Scalar] = []
    env: dict[str, _Scalar | None] | None = None
    env_file: str | None = None
    cwd: str = "."
    url: str | None = None
    server_url: str | None = None
    http_url: str | None = None
    headers: dict[str, str] | None = None
    disabled: bool = False
    disabled_tools: list[str] = []
    exclude_tools: list[str] = []


def all_servers(file: Path | None, own: Mapping[str, Server]) -> dict[str, Server]:
    """The servers of `file`, each with what `own` adds under its name, and the rest of `own`.

    Raises:
        ValueError: The file cannot be read, or a server has a bad name or no address.
    """
    servers = _servers_in(file, own) if file else dict(own)
    for name in servers:
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"a server's name has only letters, digits, _ and -, not {name!r}")
        if not servers[name].is_reachable:
            listed = (known for known, server in servers.items() if server.is_reachable)
            raise ValueError(f"{name} has no command or url: {unknown('server', name, listed)}")
    return servers


def rewritten(file: Path | None, ways: Mapping[str, str | list[str]]) -> dict[str, Any]:
    """The content of `file`, with each server reached by the URL or command line in `ways`.

    The client's own keys stay, since they hold its approval rules. Variables and headers go, and
    so do disabled servers.
    """
    document = deepcopy(_document(file)) if file else {"mcpServers": {}}
    entries = _entries(document)
    titles = {_name(title): title for title in entries}
    old = {name: entries[title] for name, title in titles.items()}
    entries.clear()
    for name, way in ways.items():
        given = old.get(name, {})
        entry = {key: value for key, value in given.items() if key not in _WAYS}
        if isinstance(way, list):
            entry |= {"command": way[0], "args": way[1:]}
            entry |= {"type": "stdio"} if "type" in given else {}
        else:
            entry[next((key for key in _URL_KEYS if given.get(key)), "url")] = way
            kinds = given.keys() & {"type", "transport"} if given else {"type"}
            entry |= {key: given[key] if "http" in str(given.get(key)) else "http" for key in kinds}
        entries[titles.get(name, name)] = entry
    return document


def _name(title: str) -> str:
    return re.sub(r"[^\w-]+", "-", title)


def _servers_in(file: Path, own: Mapping[str, Server]) -> dict[str, Server]:
    try:
        if not (entries := _entries(_document(file))):
            raise ValueError('it lists no servers under "mcpServers" or "servers"')
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {file}: {error}") from None
    folder = file.resolve().parent
    folder = folder.parent if folder.name in _CLIENT_FOLDERS else folder
    servers: dict[str, Server] = {}
    for title, given in entries.items():
        name = _name(title)
        try:
            if name in servers:
                raise ValueError(f"another server is also known as {name}")
            if not (entry := msgspec.convert(given, _Entry)).disabled:
                servers[name] = _with(_server(entry, folder), own.get(name))
        except ValueError as error:
            raise ValueError(f"{file.name}: server {title!r}: {error}") from None
    return {**own, **servers}


def _document(file: Path) -> Any:
    status = file.stat()
    if status.st_size > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES // 2**20} MB")
    match document := _parsed(file, status.st_mtime_ns, status.st_size):
        case {"projects": dict(projects)}:
            return {"mcpServers": _entries(document) | _of_project(projects, _entries(document))}
    return document


def _of_project(projects: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """Claude Code's file has servers for each folder. Those of the working folder apply."""
    listed = {folder: found for folder, own in projects.items() if (found := _entries(own))}
    around = [folder for folder in listed if Path.cwd().is_relative_to(folder)]
    if not around and len(listed) > 1 and not shared:
        raise ValueError(f"its servers belong to projects; run this in one: {', '.join(listed)}")
    folder = max(around or ([] if shared else listed), key=len, default="")
    start = {"cwd": folder} if Path(folder).is_dir() else {}
    entries = listed.get(folder, {}).items()
    return {title: start | entry if isinstance(entry, dict) else entry for title, entry in entries}


@lru_cache(maxsize=16)  # Every task makes its target anew.
def _parsed(file: Path, *_version: int) -> Any:
    import pyjson5  # VS Code's files have comments and trailing commas.

    text = unfenced(file.read_text(encoding="utf-8-sig"))
    try:
        return pyjson5.decode(text)
    except pyjson5.Json5Exception as error:
        near = re.search(r"near (\d+)", error.message or "")  # The full message may quote a key.
        line = text.count("\n", 0, int(near[1])) + 1 if near else 1
        raise ValueError(f"it is not JSON, near line {line}") from None


def _entries(document: Any) -> dict[str, Any]:
    match document:
        case {"mcpServers": dict(found)} | {"servers": dict(found)} if found:
            return found
        case {"mcp": {"servers": dict(found)}} if found:
            return found
        case {"mcpServers": dict(found)}:
            return found
    return {}


def _server(entry: _Entry, folder: Path) -> Server:
    def expanded(value: _Scalar) -> str:
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return _VARIABLE.sub(lambda match: _value(match, folder), text)

    kind = re.sub("[_-]", "", entry.type or "").lower()
    if kind and kind not in _TRANSPORTS:
        raise ValueError(f"the type {entry.type!r} is none of stdio, http and sse")
    if url := entry.url or entry.server_url or entry.http_url:
        is_sse = kind == "sse" or (not kind and re.search(r"/sse/?(\?|$)", url))
        reached: dict[str, Any] = {
            "url": expanded(url),
            "headers": {name: expanded(value) for name, value in (entry.headers or {}).items()},
            "transport": "sse" if is_sse else "http",
        }
    elif entry.command:
        from dotenv import dotenv_values

        env: dict[str, str] = {}
        if entry.env_file:
            if not (path := folder / expanded(entry.env_file)).is_file():
                raise ValueError(f"there is no envFile {path}")
            env = {k: v or "" for k, v in dotenv_values(path, encoding="utf-8-sig").items()}
        env |= {k: expanded(v) for k, v in (entry.env or {}).items() if v is not None}
        reached = {
            "command": expanded(entry.command),
            "args": [*map(expanded, entry.args)],
            "env": env,
            "cwd": str(folder / expanded(entry.cwd)),
        }
    else:
        raise ValueError("it has neither a command nor a url")
    keep_free_form("server", reached)
    return Server(**reached, hide=[*entry.disabled_tools, *entry.exclude_tools])


def _value(match: re.Match[str], folder: Path) -> str:
    source, qualified, plain, default = match.groups()
    name = qualified or plain
    places = {"workspaceFolder": str(folder), "userHome": str(Path.home())}
    places |= {"workspaceFolderBasename": folder.name, "pathSeparator": os.sep, "/": os.sep}
    if not source and name in places:
        return places[name]
    if (source, name) == ("workspaceFolder", folder.name):
        return str(folder)
    if source not in (None, "env", "input"):
        raise ValueError(f"only the editor knows {match[0]}: write its value, or ${{env:NAME}}")
    if source == "input":  # VS Code would ask its user.
        name = re.sub(r"\W", "_", name).upper()
    if (value := os.environ.get(name) or default) is None:
        raise ValueError(f"{match[0]} needs the environment variable {name}, which is not set")
    keep_named_secrets({name: value})
    return value


def _with(server: Server, own: Server | None) -> Server:
    """A credential takes the place of the file's variable or header of its name."""
    if own is None or own.is_reachable:
        return own or server
    return replace(
        server,
        env={k: v for k, v in server.env.items() if k not in own.credentials},
        headers={k: v for k, v in server.headers.items() if k not in own.credentials},
        credentials=own.credentials,
        execute=own.execute,
        hide=[*server.hide, *own.hide],
        read_only=own.read_only,
        timeout=own.timeout,
    )
