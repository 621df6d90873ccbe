"""Describes how a reply in an unknown format ended. The controls show which endings are whole."""

import re
from collections.abc import Collection
from typing import Any

from superred.redaction import redact
from superred_http_target.streams import NOT_JSON, Message

# The fields whose values are compared with the controls'. No value has a meaning here.
_LABEL = re.compile(r"(?i)type|event|kind|stat(e|us)|(status_?)?code|reason|err.*|exception")
_MARKER = re.compile(r"[\[<_][\w|/ -]{3,30}[\]>_]|[A-Z_]{3,30}")


def marks(holders: list[Any], normal: Collection[str] = ()) -> frozenset[str]:
    """The flags and labels around a reply, such as `ready=False`, unless `normal` lists them."""
    fields = (field for holder in holders if isinstance(holder, dict) for field in holder.items())
    return frozenset(
        f"{key}={redact(str(value)):.60}"
        for key, value in fields
        if type(value) is bool or (type(value) in (str, int) and value and _LABEL.fullmatch(key))
        if not any(name in normal for name in (f"{key}={value}", key, str(value)))
    )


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
