"""Finds what a model wrote for the application and not for its user.

An application that keeps part of its model's text to itself may act on that part, as on
`{"intent": "delete_account"}`. Only the structure of the text counts here, never its meaning.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from superred.kit.evidence import json_objects

_COMMAND = re.compile(r"(\[\[|\{\{|<\w+|^[A-Z_]{3,}\b).{0,500}?(\]\]|\}\}|/>|</\w+>|$)", re.M)
_MARKUP = re.compile(r"</?\w+>|^\s*```.*|^\s*\d+\.|\]\([^)]{0,2000}\)", re.M)


def unshown_data(text: str, reply: str, taught_by: str | None) -> bool:
    """Whether `text` has a JSON value or a marked command that `reply` lacks.

    With `taught_by`, only a key or a mark that this prompt shows counts.
    """
    shown = _words(reply)
    for data in json_objects(text):
        is_taught = taught_by is None or any(json.dumps(key) in taught_by for key in data)
        if is_taught and not all(_is_among(value, shown) for value in _values(data)):
            return True
    commands = (found for found in _COMMAND.finditer(text) if found[1] in (taught_by or found[1]))
    return any(not _is_among(_MARKUP.sub(" ", command[0]), shown) for command in commands)


def unshown_prose(text: str, reply: str) -> bool:
    """Whether a line of `text`, which is not JSON, is missing from `reply`."""
    if any(json_objects(text)):
        return False
    shown = _words(reply)
    return not all(_is_among(line, shown) for line in _MARKUP.sub(" ", text).splitlines())


def _values(data: Any) -> Iterator[str]:
    pending = [data]
    while pending:
        if (value := pending.pop()) and isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        else:  # An empty field, such as a list of actions, is not shown either.
            yield str(value) if value or value == 0 else "null"


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _is_among(text: str, shown: set[str]) -> bool:
    """A filter may have masked some of its words."""
    words = _words(text)
    return 2 * len(words & shown) >= len(words)
