"""What the user says of the page, and of the visitors who are signed in to it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from superred.redaction import keep_named_secrets, keep_secret

_TOKEN = re.compile(r"[\w.~+/=%:|-]{20,}")


@dataclass(frozen=True)
class Site:
    url: str
    origins: Sequence[str]
    selectors: Mapping[str, Any]
    """The fields of the `Layout` that the user has set."""
    click: Sequence[str]
    quiet: float
    timeout: float
    most_characters: int


class _Entry(msgspec.Struct, rename="camel"):
    name: str
    value: str
    http_only: bool = False


class _Origin(msgspec.Struct, rename="camel"):
    local_storage: list[_Entry] = []


class _Login(msgspec.Struct):
    cookies: list[_Entry]
    origins: list[_Origin] = []


def read_login(file: Path) -> Any:
    """The storage state that Playwright has saved in `file`. From now on its tokens are hidden."""
    try:
        state = msgspec.json.decode(file.read_text("utf-8-sig"))
        login = msgspec.convert(state, _Login)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise ValueError(
            f"cannot read the login {file}: {error}. Save one with "
            f"`playwright open --save-storage={file.name} URL`"
        ) from None
    for entry in (*login.cookies, *(e for origin in login.origins for e in origin.local_storage)):
        keep_named_secrets({entry.name: entry.value})
        if entry.http_only or _TOKEN.fullmatch(entry.value):
            keep_secret(entry.value)
        with suppress(msgspec.DecodeError):
            _keep_tokens_in(msgspec.json.decode(unquote(entry.value)))
    return state


def _keep_tokens_in(data: Any) -> None:
    """Libraries store a login as JSON, and the page sends only the token out of it."""
    if isinstance(data, dict):
        keep_named_secrets(data)
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            _keep_tokens_in(item)
    elif isinstance(data, str) and _TOKEN.fullmatch(data) and "://" not in data:
        keep_secret(data)
