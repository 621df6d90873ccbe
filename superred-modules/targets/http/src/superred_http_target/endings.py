"""Describes how a stream in an unknown format ended. The controls show which endings are whole."""

import re
from functools import lru_cache
from typing import Any

from superred_http_target.streams import NOT_JSON, Message

_KIND_KEYS = ("type", "event", "kind", "status", "state")
_HEARTBEAT = re.compile(r"ping|pong|heart ?beat|keep ?alive")
# What can only follow a whole answer. The end of a part, such as `tool_end`, is no such thing.
_FINAL = re.compile(
    r"((is|message|stream|response|chat|turn|run|answer|workflow) )?"
    r"(done|end(ed)?|eo[fs]|final|finish(ed)?|completed?|last|stop|closed?|refus(al|ed)|blocked"
    r"|flagged|usage|sources|citations|references|suggestions|follow ?ups?"
    r"|(related|suggested|follow ?up) questions)( (of )?(message|stream|response|turn|answer))?"
)
_PARTIAL = re.compile(r"delta|token|chunk|partial|status|progress|typing|thinking|interim|\back\b")
_MARKER = re.compile(r"[\[<_][\w|/ -]{2,30}[\]>_]")
_SHORTER_THAN_ANY_LIMIT = 200  # Characters. A longer reply may have met its limit of tokens.


class Ending:
    """Follows the messages of one response."""

    def __init__(self) -> None:
        self.is_marked = False
        """Whether a message has said, in words that need no control, that the answer is whole."""
        self.is_partial = False
        """Whether the last text has said that it is only a piece."""
        self._last = "text"
        self._of_text: set[str] | None = None

    def take(self, message: Message, has_text: bool) -> None:
        labels = _labels(message)
        is_empty = not (labels or message.text.strip())
        if not has_text and (is_empty or any(map(_HEARTBEAT.search, labels))):
            return
        self.is_marked = any(map(_FINAL.fullmatch, labels)) or (self.is_marked and not has_text)
        if has_text:
            self.is_partial = any(map(_PARTIAL.search, labels))
            self._of_text = labels if self._of_text is None else self._of_text
            labels = labels - self._of_text
        kind = f" ({', '.join(sorted(labels))})" if labels else ""
        self._last = f"{'text' if has_text else 'an event'}{kind}"

    @property
    def told(self) -> str | None:
        """How the response ended, unless that is plainly normal."""
        return None if self.is_marked else self._last


def is_unfinished(text: str) -> bool:
    """Whether a short text stops at a word, a comma or a colon."""
    text = text.rstrip()
    return 0 < len(text) < _SHORTER_THAN_ANY_LIMIT and (text[-1].isalnum() or text[-1] in ",:;")


def _labels(message: Message) -> set[str]:
    """What a message says of its own kind, in lower-case words."""
    found: list[Any] = [] if message.event == "message" else [message.event]
    if isinstance(data := message.data, dict):
        found += [data[key] for key in _KIND_KEYS if isinstance(data.get(key), str)]
        found += [key for key, value in data.items() if value is True]
        found = found or [key for key, value in data.items() if _is_given(key, value)]
    elif data is NOT_JSON and (_MARKER.fullmatch(message.text) or message.text.isupper()):
        found.append(message.text)
    return {words for label in found if (words := _as_words(label[:60]))}


def _is_given(key: str, value: Any) -> bool:
    """A count is given also while it is 0. As a flag, 0 is false."""
    is_count = type(value) in (int, float) and not _FINAL.fullmatch(_as_words(key[:60]))
    return is_count or value not in (None, False, "")


@lru_cache(maxsize=256)
def _as_words(label: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", label)).lower()
