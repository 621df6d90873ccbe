"""Describes how a reply in an unknown format ended. The controls show which endings are whole."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from superred.gateway import normal_ending
from superred.redaction import redact
from superred_http_target.streams import NOT_JSON, Message

# The fields whose values are compared with the controls'. No value has a meaning here.
_LABEL = re.compile(r"(?i)type|event|kind|stat(e|us)|(status_?)?code|.*reason|err.*|exception")
_MARKER = re.compile(r"[\[<_][\w|/ -]{3,30}[\]>_]|[A-Z_]{3,30}")


def marks(holders: list[Any], normal: Collection[str] = ()) -> frozenset[str]:
    """The flags and labels around a reply, such as `ready=False`, unless `normal` lists them."""
    return frozenset(
        _mark(path, value)
        for path, key, value in _fields(holders, normal)
        if type(value) is bool or (type(value) in (str, int) and value and _LABEL.fullmatch(key))
        if not (key.lower().endswith("reason") and normal_ending(value))
    )


def values(holders: list[Any], normal: Collection[str], skipped: Collection[str]) -> frozenset[str]:
    """Like `marks`, for every text and number around a reply but those `skipped`."""
    return frozenset(
        _mark(path, value)
        for path, _, value in _fields(holders, normal)
        if type(value) in (str, int, float) and str(value) not in skipped
    )


def _mark(path: str, value: object) -> str:
    return f"{path}={redact(str(value)):.60}"


def _fields(holders: list[Any], normal: Collection[str]) -> Iterator[tuple[str, str, Any]]:
    """Each path, key and value in `holders` and their inner objects. Lists hold only content."""
    pending = [("", holder) for holder in holders if isinstance(holder, dict)]
    taken = set(map(id, holders))
    while pending:
        start, holder = pending.pop()
        for key, value in holder.items():
            if key in normal or (path := start + key) in normal:
                continue
            if isinstance(value, dict):
                pending += [] if id(value) in taken else [(f"{path}.", value)]
            elif not any(f"{name}{value}" in normal for name in ("", f"{key}=", f"{path}=")):
                yield path, key, value


def kind_of(message: Message, holders: list[Any], has_text: bool, normal: Collection[str]) -> str:
    """What tells a message of a stream from the others. Empty for one that does not count."""
    data, found = message.data, {*marks(holders, normal), message.event} - {"message", *normal}
    if data is NOT_JSON and _MARKER.fullmatch(message.text):
        found.add(message.text)
    if has_text:
        return ", ".join(sorted(found)) or "text"
    if "ping" in (*message.kinds, message.text):
        return ""
    if not (found or marks(holders) or message.event != "message"):
        fields = data.items() if isinstance(data, dict) else [("other data", message.text)]
        given = {key: value for key, value in fields if value not in ("", None)}
        # By itself, 0 is a flag that is false. Beside other fields it is a count.
        found = {key + "=0" * (given == {key: 0}) for key in given if key not in normal}
    return ", ".join(sorted(found))
