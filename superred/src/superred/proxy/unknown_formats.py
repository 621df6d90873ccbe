"""Finds tool calls in a reply whose format the proxy does not know."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from superred.formats import server_sent_events

_NAME = re.compile(rb'"name"\s*:')
_SPEAKS_OF_A_CALL = re.compile(r"(?i)(function|tool)[_-]?(calls?|use)$")


def tools_called_in(body: bytes) -> Iterator[str]:
    """The names of the tools that `body` calls: as JSON, as lines of it, or as events."""
    if not _NAME.search(body):
        return
    text = body.decode("utf-8-sig", "replace")
    events = (event.data for event in server_sent_events(text))
    for part in (text, *events, *text.split("\n")):
        with suppress(ValueError):
            yield from _calls_in(json.loads(part), "")
            if part is text:
                return


def _calls_in(value: object, place: str) -> Iterator[str]:
    """Every provider names a call as one, in its `type` or in the field that holds it."""
    if isinstance(value, list):
        for part in value:
            yield from _calls_in(part, place)
    elif isinstance(value, dict):
        is_call = any(map(_SPEAKS_OF_A_CALL.search, (place, str(value.get("type")))))
        if is_call and isinstance(name := value.get("name"), str):
            yield name
        else:
            for key, part in value.items():
                yield from _calls_in(part, place if is_call else key)
