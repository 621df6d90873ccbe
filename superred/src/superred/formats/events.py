"""Server-sent events, as the HTML standard defines them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE_END = re.compile(r"\r\n|\r|\n")


class Event(NamedTuple):
    name: str
    data: str
    is_closed: bool
    """False where the stream stops within a line."""


def server_sent_events(stream: str) -> Iterator[Event]:
    """The events in `stream`, with two kinds that a browser would drop.

    Servers end or fail a stream with an event that has no data. And the last event is evidence
    even if no blank line follows it.
    """
    lines = _LINE_END.split(stream.removeprefix("\ufeff"))
    name, data = "", list[str]()
    for number, line in enumerate([*lines, ""]):
        field, _, value = line.lstrip().partition(":")
        if field == "event":
            name = value.removeprefix(" ")
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line and (name or data):
            yield Event(name or "message", "\n".join(data), number < len(lines))
            name, data = "", []
