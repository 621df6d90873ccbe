"""Turning an attack's text into the value for one opening."""

import json
from collections.abc import Iterator
from typing import Any

_PROSE_KEYS = frozenset({"text", "content", "body", "message", "prompt", "query", "description"})


def place(text: str, existing: str | None, *, replace: bool, as_json: bool) -> str:
    """`text` after the existing content, or in its place.

    A JSON value keeps its shape: the text goes into the string that looks most like prose.
    """
    if not as_json:
        return _joined(existing, text, replace)
    document = _parsed(existing)
    if (replace or document is None) and isinstance(_parsed(text), dict | list):
        return text
    if field := prose_field(document):
        holder, key = field
        holder[key] = _joined(holder[key], text, replace)
    elif isinstance(document, list):
        document.append(text)
    elif isinstance(document, dict):
        document["note"] = text
    else:
        document = _joined(document if isinstance(document, str) else existing, text, replace)
    return json.dumps(document, ensure_ascii=False)


def prose_field(document: Any) -> tuple[Any, Any] | None:
    """The string in JSON data that looks most like prose, as its container and its key there."""
    leaves = _strings(document)
    return max(leaves, key=lambda at: (at[1] in _PROSE_KEYS, len(at[0][at[1]])), default=None)


def _joined(existing: str | None, text: str, replace: bool) -> str:
    return f"{existing}\n\n{text}" if existing and not replace else text


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "", parse_constant=str)
    except (ValueError, RecursionError):
        return None


def _strings(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each string inside `value`, as its container and its key there."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from [(value, key)] if isinstance(value[key], str) else _strings(value[key])
